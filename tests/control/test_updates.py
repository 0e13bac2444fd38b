"""Each copy here is installed from a git repository in a temporary folder."""

import json
import subprocess

import pytest

from meshgate import __version__
from meshgate.control.updates import Checker
from tests.remote.fake import Fake, http
from tests.support.git import git
from tests.support.hubs import need


@pytest.fixture
def repository(tmp_path):
    git("init", folder := tmp_path / "source")
    git("-C", folder, "commit", "--allow-empty", "-m", "First")
    return folder


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts an installer's record of meshgate ahead of the real one."""

    def install(**record):
        folder = tmp_path / "site" / f"meshgate-{__version__}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: meshgate\nVersion: {__version__}\n")
        if record:
            (folder / "direct_url.json").write_text(json.dumps(record))
        monkeypatch.syspath_prepend(folder.parent)
        return folder.parent

    return install


def verdict(answer):
    return answer["ok"], answer["latest"], answer["hasUpdate"], answer["ahead"]


def test_the_tags_of_a_git_url(installed, repository):
    installed(url=repository.as_uri(), vcs_info={"vcs": "git"})
    check = Checker()
    assert verdict(check()) == (False, None, False, False)
    assert "no release" in check()["error"]
    for tags, expected in [
        (["v0.0.1", "nightly"], (True, "0.0.1", False, True)),
        ([f"v{__version__}.0", "v999.0.0rc1"], (True, f"{__version__}.0", False, False)),
        (["v99.9", "v99.10"], (True, "99.10", True, False)),
    ]:
        before = check()
        for tag in tags:
            git("-C", repository, "tag", tag)
        assert check() == before and before["cached"]
        assert verdict(answer := check(refresh=True)) == expected and not answer["cached"]
    assert answer["command"].endswith(f"pip install git+{repository.as_uri()}@v99.10")


def test_a_checkout_asks_its_remote_and_its_command_upgrades_it(installed, repository, tmp_path):
    git("clone", repository, checkout := tmp_path / "a checkout")
    installed(url=checkout.as_uri(), dir_info={"editable": True})
    git("-C", repository, "tag", "v99.0")
    answer = Checker()()
    assert (answer["source"], answer["latest"]) == (str(repository), "99.0")
    moves, _, install = answer["command"].rpartition(" && ")
    subprocess.run(moves, shell=True, check=True, capture_output=True)
    assert (checkout / ".git/refs/tags/v99.0").exists() and install.endswith(f"install -e '{checkout}'")


@pytest.mark.parametrize(
    ("record", "said"),
    [({"vcs_info": {"vcs": "git"}}, "git failed"), ({"archive_info": {}}, "no list of releases")],
)
def test_a_source_that_cannot_be_asked(installed, tmp_path, record, said):
    need("git")
    installed(url=(tmp_path / "gone").as_uri(), **record)
    answer = Checker()()
    assert verdict(answer) == (False, None, False, False) and said in answer["error"]


def test_an_editable_checkout_s_egg_info_does_not_hide_its_record(
    installed, repository, tmp_path, monkeypatch
):
    git("clone", repository, checkout := tmp_path / "checkout")
    installed(url=checkout.as_uri(), dir_info={"editable": True})
    (egg := checkout / "a2a/meshgate.egg-info").mkdir(parents=True)
    (egg / "PKG-INFO").write_text(f"Name: meshgate\nVersion: {__version__}\n")
    monkeypatch.syspath_prepend(egg.parent)
    assert Checker()()["source"] == str(repository)


def test_no_package_index_is_asked(installed, monkeypatch):
    site = installed()
    with Fake() as index, monkeypatch.context() as patch:
        index.on("/simple/meshgate/", http(200, {"versions": ["99.0.0"]}))
        patch.setenv("PIP_INDEX_URL", f"{index.url}/simple/")
        patch.setattr("sys.path", [str(site)])
        answer = Checker()()
    assert verdict(answer) == (False, None, False, False) and "no record" in answer["error"]
    assert not any(index.seen.values())


def test_the_command(installed, repository, start_hub):
    site = installed(url=repository.as_uri(), vcs_info={"vcs": "git"})
    hub = start_hub(env={"PYTHONPATH": str(site)})
    failed = hub.cli("update")
    assert failed.returncode == 1 and "Could not check" in failed.stderr and "up to date" not in failed.stdout
    git("-C", repository, "tag", "v99.0")
    assert "99.0: a newer release" in hub.cli("update", "--refresh").stdout
