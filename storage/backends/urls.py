"""Keeps the password in a database URL out of messages."""

import re
from urllib.parse import unquote


def without_password(text: str, url: str) -> str:
    """Works on malformed URLs too, whose pieces drivers quote in their errors."""
    passwords = re.findall(r"://[^:/@]*:(.+)@", url) + re.findall(r"password=([^&]+)", url)
    pieces = {piece for one in passwords for piece in (one, unquote(one), *re.split("[@/:?#]", one)) if piece}
    for piece in sorted(pieces, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(piece)}(?![A-Za-z0-9])", "***", text)
    return text
