import os

import pytest

from meshgate import settings
from meshgate.errors import SetupError
from meshgate.home import Home


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MESHGATE_")]:
        monkeypatch.delenv(name)

    def load(file="", **environment):
        (tmp_path / "meshgate.toml").write_bytes(file if isinstance(file, bytes) else file.encode())
        for name, value in environment.items():
            monkeypatch.setenv(f"MESHGATE_{name}", value)
        return settings.load(Home(tmp_path))

    return load


def test_the_environment_comes_before_the_file(load):
    chosen = load(
        "port = 1\nmax_port = 9", PORT="2", TRUSTED_NETWORKS="127.1.0.0/16, ::1", AGENTS='["a,b.py"]'
    )
    assert (chosen.port, chosen.max_port, chosen.agents) == (2, 9, ["a,b.py"])
    assert chosen.trusted_networks == ["127.1.0.0/16", "::1"]


def test_a_file_as_editors_save_it(load):
    clean = load('max_port = 50000\nagents = ["é.py"]\nstorage = "json"\n')
    assert load('\ufeff# café\r\n\r\nMax-Port = "50000"\r\nAGENTS = "é.py"\r\nstorage = "JSON"') == clean


def test_variables_of_the_agents_own_are_left_alone(load):
    assert load(SERVICE_HOST_NAME="x", TOKEN="t", HUB="h") == settings.Settings()


@pytest.mark.parametrize(
    ("file", "environment", "said"),
    [
        ("prot = 1", {}, "'prot'.*Did you mean 'port'"),
        ("baseUrl = 'x'", {}, "Did you mean 'base_url'"),
        ("", {"STORGE": "json"}, "MESHGATE_STORGE.*STORAGE"),
        ("port = 1\nPORT = 2", {}, "twice"),
        ("port = ", {}, "line 1|end of document"),
        ("port = 1".encode("utf-16"), {}, "UTF-8"),
        ("port = 70000", {}, "port in .*65535"),
        ("", {"REQUESTS_PER_MINUTE": "many"}, "MESHGATE_REQUESTS_PER_MINUTE"),
        ("storage = 'mysql://u:secret@h'", {}, r"^storage must be sqlite, json or a postgresql:// URL\.$"),
        ("redis_url = 'redis://127.0.0.1'", {}, "postgresql"),
        ("base_url = 'hub.example'", {}, "base_url"),
        ("trusted_networks = ['lan']", {}, "'lan'"),
        ("max_port = 1", {}, "below port"),
    ],
)
def test_a_wrong_setting_is_named(load, file, environment, said):
    with pytest.raises(SetupError, match=said):
        load(file, **environment)


def test_what_kubernetes_sets_for_a_service_of_our_name_is_passed_over(load):
    links = {"PORT": "tcp://10.0.0.1:43123", "SERVICE_PORT": "43123", "PORT_43123_TCP_PORT": "43123"}
    assert load(**links, REDIS_PORT="tcp://10.0.0.2:6379", SERVICE_HOST="10.0.0.1") == settings.Settings()
