"""Agents that pass a file to a child and back. The child writes a new one, so the bytes go both ways."""

import shutil

from meshgate import File, agent


@agent
def front(turn):
    return turn.start("copier", files=turn.files).result().files[0]


@agent(publish=False)
def copier(turn):
    copy = turn.workdir / "copy.bin"
    shutil.copyfile(turn.files[0].path, copy)
    with copy.open("ab") as file:
        file.write(b"copied")
    return File("copy.bin", path=copy)
