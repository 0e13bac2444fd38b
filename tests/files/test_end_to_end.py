"""A file that fits no message goes in, through a child and out."""

import random
from pathlib import Path

import requests

from meshgate import RemoteAgent


def test_a_large_file_goes_through_a_child_and_only_its_caller_gets_it_back(start_hub, tmp_path):
    hub = start_hub(Path(__file__).with_name("copiers.py"), max_output_bytes=1 << 20)
    ann, ben = (hub.act("token.create", name=name, inbounds=["front"])["token"] for name in ("ann", "ben"))
    content = random.Random(3).randbytes(9 << 20)
    (tmp_path / "in.bin").write_bytes(content)

    public_url = hub.url.replace("127.0.0.1", "localhost")  # not the address that the worker dials
    (file,) = RemoteAgent(f"{public_url}/a2a/front", ann).send(files=[tmp_path / "in.bin"]).files
    file.save(tmp_path / "out.bin")
    assert (tmp_path / "out.bin").read_bytes() == content + b"copied"
    assert file.url.startswith(f"{public_url}/v1/files/")
    assert requests.get(file.url, headers={"Authorization": f"Bearer {ben}"}).status_code == 404

    assert hub.act("data.prune", olderThanMs=0)["counts"]["tasks"] == 2
    assert b'"table":"file' not in hub.http.get(f"{hub.url}/a2a/api/backup", headers=hub.admin).content
