"""The panel's languages: English as written, and the others from gettext catalogues in templates/locale/."""

import functools
from gettext import GNUTranslations, NullTranslations
from importlib.resources import files
from io import BytesIO
from typing import Any

from flask import g, request
from markupsafe import Markup

LANGUAGES = {"en": "English", "zh-Hans": "简体中文"}  # by their tags, each in its own words
COOKIE = "meshgate_language"  # set by the switch at the foot of each page

_BY_PRIMARY_TAG = {tag.partition("-")[0]: tag for tag in LANGUAGES}


def language() -> str:
    """The one chosen with the switch; else the first of the browser's that we have; else English."""
    if "language" not in g:
        wanted = [request.cookies.get(COOKIE, ""), *(tag for tag, rank in request.accept_languages if rank)]
        known = (_BY_PRIMARY_TAG.get(tag.partition("-")[0].lower()) for tag in wanted)
        g.language = next(filter(None, known), "en")
    return str(g.language)


def catalogue() -> NullTranslations:
    return _compiled(language())


def gettext(message: str, /, **values: Any) -> Markup:
    """For a template. The values are escaped, and whole numbers get their commas."""
    return _filled(catalogue().gettext(message), values)


def ngettext(singular: str, plural: str, count: int, /, **values: Any) -> Markup:
    return _filled(catalogue().ngettext(singular, plural, count), values | {"count": count})


def _filled(message: str, values: dict[str, Any]) -> Markup:
    return Markup(message) % {name: f"{one:,}" if type(one) is int else one for name, one in values.items()}


@functools.cache
def _compiled(tag: str) -> NullTranslations:
    """Compiled in memory at first use, so there is no build step."""
    if tag == "en":
        return NullTranslations()
    from babel.messages import mofile, pofile

    compiled = BytesIO()
    source = files("meshgate.templates") / "locale" / f"{tag.replace('-', '_')}.po"
    mofile.write_mo(compiled, pofile.read_po(BytesIO(source.read_bytes())))
    return GNUTranslations(BytesIO(compiled.getvalue()))
