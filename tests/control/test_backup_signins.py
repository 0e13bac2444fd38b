import requests

from tests.control.common import text


def test_a_restore_does_not_undo_a_sign_out(start_hub, tmp_path):
    hub, file = start_hub(), tmp_path / "backup.jsonl"
    answer = requests.post(f"{hub.url}/panel/signin", json={"token": hub.token})
    browser = {"Cookie": answer.headers["Set-Cookie"].partition(";")[0], "Panel-Key": answer.json()["key"]}

    def admitted():
        return (
            requests.get(f"{hub.url}/panel/admin", headers=browser, allow_redirects=False).status_code == 200
        )

    assert admitted()
    text(hub, "backup", file)
    requests.post(f"{hub.url}/panel/signout", headers=browser, json={})
    assert not admitted()
    hub.stop()
    text(hub, "restore", "--replace", file)
    hub.start()
    assert not admitted()
