"""The built wheel, outside the checkout and beside the official SDK."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.hubs import ROOT
from tests.support.protocol3 import Socket


@pytest.mark.timeout(300)
def test_the_wheel_serves_an_agent(tmp_path, start_hub):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True
    )
    [wheel] = tmp_path.glob("meshgate-*.whl")
    expected = {
        f"meshgate/{path.relative_to(source / base)}"
        for folder, base in (("a2a/meshgate", "a2a/meshgate"), ("storage", "."), ("templates", "."))
        for path in (source / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert expected <= set(zipfile.ZipFile(wheel).namelist())

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    python = venv / "bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True
    )
    # The dependencies and a2a-sdk come from this environment. Its editable install does not.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = "import a2a.types, meshgate.storage; print(meshgate.storage.__file__)"
    assert subprocess.check_output([python, "-c", where], cwd=tmp_path, text=True).startswith(str(packages))

    hub = start_hub(source / "examples/hello.py", command=[venv / "bin/meshgate", "serve"])
    assert hub.send("shout", "wheel")["artifacts"][0]["parts"] == [{"text": "WHEEL"}]
    assert hub.http.get(f"{hub.url}/panel", headers=hub.admin).ok
    with Socket(hub) as member:
        member.hello("main", "alice")
        member.send("shout", "mesh")
        assert member.take()["payload"]["data"] == "MESH"
