"""Keys that sign cards."""

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from meshgate.wire import jose, signing


def new_key():
    """A private key, and its public half in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    return jose.private_key(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())), public


def signed(card, key, key_set_url):
    return card | {"signatures": signing.sign(card, key, key_set_url)}
