"""Brings the catalogues up to date with the panel's text: `python -m tests.panel.catalogue`."""

from babel.messages import Catalog, pofile
from babel.messages.extract import extract_from_dir

from tests.support.hubs import ROOT

CATALOGUES = sorted((ROOT / "templates/locale").glob("*.po"))
SOURCES = {"templates": ("**.html", "jinja2.ext:babel_extract"), "a2a/meshgate/web/panel": ("*.py", "python")}


def extracted():
    template = Catalog()
    for folder, method in SOURCES.items():
        for _, _, message, _, _ in extract_from_dir(
            ROOT / folder, [method], {method[0]: {"silent": "false"}}
        ):
            template.add(tuple(filter(None, message)) if isinstance(message, tuple) else message)
    return template


def read(path):
    with path.open("rb") as file:
        return pofile.read_po(file)


if __name__ == "__main__":
    for path in CATALOGUES:
        (catalogue := read(path)).update(extracted(), no_fuzzy_matching=True, update_creation_date=False)
        with path.open("wb") as file:
            pofile.write_po(
                file, catalogue, width=0, no_location=True, sort_output=True, ignore_obsolete=True
            )
