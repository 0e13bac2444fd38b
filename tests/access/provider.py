"""A real OpenID provider on loopback, and a browser's way through its sign-in."""

import base64
import hashlib
import json
import secrets
import socket
import subprocess
import time
from urllib.parse import parse_qs, urljoin, urlsplit

import jwt
import requests
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.access.common import node
from tests.support.hubs import free_port, until

AUDIENCE = "https://hub.example.com"
_BACK = "http://127.0.0.1/back"


def new_key():
    private = rsa.generate_private_key(65537, 2048)
    jwk = jwt.algorithms.RSAAlgorithm.to_jwk(private, as_dict=True)
    del jwk["key_ops"]
    return jwk | {"kid": secrets.token_hex(8)}


class Provider:
    def __init__(self):
        self.port, self.keys = free_port(), [new_key()]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        def listens():
            assert self._process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self._process = subprocess.Popen(
            **node("provider.cjs", self.port, AUDIENCE), stdout=subprocess.DEVNULL
        )
        until(listens)
        self.publish(*self.keys)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def send_signal(self, number):
        self._process.send_signal(number)

    @property
    def settings(self):
        return {"oidc_issuer": self.url, "oidc_audience": AUDIENCE, "oidc_groups_claim": "realm_access.roles"}

    @property
    def fetches(self):
        return requests.get(f"{self.url}/fetches").json()

    def publish(self, *keys):
        """The first key signs from now on."""
        self.keys, self._signer = keys, jwt.PyJWK(keys[0], "RS256").key
        requests.put(f"{self.url}/keys", json={"keys": keys}).raise_for_status()

    def sign_in(self, login):
        """The authorization code flow with PKCE. Gives the access token."""
        verifier = secrets.token_urlsafe(48)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
        app = {"client_id": "app", "redirect_uri": _BACK}
        asked = {"response_type": "code", "scope": "openid agents", "code_challenge_method": "S256"}
        forms = [{"prompt": "login", "login": login, "password": "any"}, {"prompt": "consent"}]
        with requests.Session() as browser:
            query = app | asked | {"code_challenge": challenge}
            answer = browser.get(f"{self.url}/auth", params=query, allow_redirects=False)
            while not (url := urljoin(self.url, answer.headers["Location"])).startswith(_BACK):
                form = forms.pop(0) if "/interaction/" in url else None
                answer = browser.request("POST" if form else "GET", url, data=form, allow_redirects=False)
            [code] = parse_qs(urlsplit(url).query)["code"]
            grant = app | {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
            return browser.post(f"{self.url}/token", data=grant).json()["access_token"]

    def made(self, key=None, algorithm="RS256", header=(), **changes):
        """A token that the test makes with the provider's key. A claim that is None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ada", "exp": time.time() + 600} | changes
        payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
        key = None if algorithm == "none" else key or self._signer
        return jwt.api_jws.encode(payload, key, algorithm, {"kid": self.keys[0]["kid"]} | dict(header))
