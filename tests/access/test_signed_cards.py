"""Signed cards: ours under the official SDKs, and theirs under us."""

import asyncio
import json

import httpx
import jwt
import pytest
from a2a.client.card_resolver import A2ACardResolver, parse_agent_card
from a2a.utils.signing import InvalidSignaturesError, create_agent_card_signer, create_signature_verifier
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.wire import jose, signing
from tests.access.common import AGENTS, node_says
from tests.gateway.caller import Caller, new_token, publish
from tests.support.hubs import RunningHub

KINDS = {
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ES512": lambda: ec.generate_private_key(ec.SECP521R1()),
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


def pem(key):
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


KEY = jose.private_key(pem(KINDS["ES256"]()))
OURS = signing.public_keys(json.dumps(KEY.jwk))


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signed")
    (folder / "card.pem").write_bytes(b"\xef\xbb\xbf" + pem(KEY.key).replace(b"\n", b"\r\n"))
    with RunningHub(folder, AGENTS, card_signing_key="card.pem") as running:
        new_token(running, inbounds=["orders"])
        yield running


def python_sdk_checks(card, jwk):
    create_signature_verifier(lambda *_: jwt.PyJWK(jwk), [jwk["alg"]])(card)


@pytest.mark.parametrize("name", ["who", "orders", "shop"])
def test_both_official_sdks_verify_our_card(hub, name):
    async def fetch():
        async with httpx.AsyncClient() as http:
            return await A2ACardResolver(http, f"{hub.url}/a2a/{name}").get_agent_card()

    [jwk] = hub.http.get(f"{hub.url}/.well-known/jwks.json").json()["keys"]
    assert jwk == KEY.jwk and "d" not in jwk
    python_sdk_checks(card := asyncio.run(fetch()), jwk)
    card.supported_interfaces[0].url = "https://other.example"
    with pytest.raises(InvalidSignaturesError):
        python_sdk_checks(card, jwk)
    assert node_says("verify_card.cjs", f"{hub.url}/a2a/{name}", json.dumps(jwk)) == [True, False]


def test_the_extended_card_is_signed_and_a_signed_card_can_be_cached(hub):
    caller = publish(hub, "who")
    assert signing.verified(caller.call("GetExtendedAgentCard"), OURS)["name"] == "Test"
    url = f"{caller.url}/agent-card.json"
    assert (
        caller.http.get(url, headers={"If-None-Match": caller.http.get(url).headers["ETag"]}).status_code
        == 304
    )


@pytest.mark.parametrize("host", ["other.example", "192.0.2.1:{}", "localhost:1"])
def test_nobody_gets_a_signature_on_an_address_of_their_choosing(hub, host):
    card = Caller(hub, "who", headers={"Host": host.format(hub.port)}).card()
    assert host.format(hub.port) in card["url"] and "signatures" not in card


def test_only_what_is_signed_comes_out_of_the_check(hub):
    card = Caller(hub, "orders").card()
    card["securitySchemes"]["bearer"] |= {"type": "apiKey", "in": "query", "name": "key"}
    covered = signing.verified(card | {"url": "https://other.example"}, OURS)
    assert "url" not in covered
    assert covered["securitySchemes"] == {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    assert signing.verified(card | {"description": "Another."}, OURS) is None


def test_a_key_that_the_card_names_is_not_used():
    theirs, card = jose.private_key(pem(KINDS["ES256"]())), {"name": "A"}
    header = {"kid": KEY.jwk["kid"], "jwk": theirs.jwk}
    protected, _, mark = jwt.api_jws.encode(b'{"name":"A"}', theirs.key, "ES256", header).split(".")
    card["signatures"] = [{"protected": protected, "signature": mark, "header": header}]
    assert signing.verified(card, OURS) is None
    assert signing.verified(card, signing.public_keys(json.dumps({"keys": [KEY.jwk, theirs.jwk]})))


def test_the_strict_form_is_that_of_the_specification():
    """The example of §8.4.1, where the SDKs' form is another."""
    switches = {"streaming": False, "pushNotifications": False, "extensions": []}
    card = {"name": "Example Agent", "description": "", "capabilities": switches, "skills": []}
    strict = b'{"capabilities":{"pushNotifications":false,"streaming":false},"description":"",'
    payload = jwt.utils.base64url_encode(strict + b'"name":"Example Agent","skills":[]}').decode()
    by_sdks, by_text = signing.sign(card, KEY, "https://hub.example/keys")
    assert [
        OURS[0].signed(f"{one['protected']}.{payload}.{one['signature']}") for one in (by_sdks, by_text)
    ] == [False, True]
    assert all(signing.verified(card | {"signatures": [one]}, OURS) for one in (by_sdks, by_text))


@pytest.mark.parametrize("algorithm", KINDS)
def test_each_kind_of_key_signs_and_verifies_both_ways(hub, algorithm):
    private = KINDS[algorithm]()
    key, card = jose.private_key(pem(private)), Caller(hub, "orders").card()
    public = private.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    assert key.jwk["alg"] == algorithm
    python_sdk_checks(
        parse_agent_card(card | {"signatures": signing.sign(card, key, "https://a.example")}), key.jwk
    )
    signer = create_agent_card_signer(pem(private), {"kid": "k", "alg": algorithm, "typ": "JOSE"})
    theirs = MessageToDict(signer(parse_agent_card(Caller(hub, "orders").card() | {"signatures": []})))
    assert signing.verified(theirs, signing.public_keys(f"\ufeff{public.decode()}".replace("\n", "\r\n")))
    assert signing.verified(theirs, OURS) is None


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100)
@given(st.dictionaries(st.text(max_size=2), values, max_size=3))
def test_the_python_sdk_agrees_on_the_canonical_form_of_any_params(params):
    card = {
        "name": "A",
        "capabilities": {"extensions": [{"uri": "urn:a", "required": False, "params": params}]},
    }
    card["signatures"] = signing.sign(card, KEY, "https://a.example")
    assert signing.verified(card, OURS)
    python_sdk_checks(parse_agent_card(card), KEY.jwk)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(["signatures", "skills", "capabilities", "securitySchemes"]), values))
def test_a_card_of_any_shape_is_just_not_verified(fields):
    assert signing.verified({"signatures": [{"protected": "e30", "signature": "é"}]} | fields, OURS) is None


@pytest.mark.parametrize(
    "text", ["", "secret", "{", "{}", '{"kty": "oct", "k": "YQ"}', '{"keys": [1]}', pem(KEY.key).decode()]
)
def test_what_is_no_public_key_is_refused(text):
    with pytest.raises(ValueError, match="no public key"):
        signing.public_keys(text)
