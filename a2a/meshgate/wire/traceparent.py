"""The `traceparent` header of W3C Trace Context, which says what span a request belongs to."""

import re

# §3.2.2: a version, a trace id, the parent's span id, and flags. A later version may add fields.
_HEADER = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


def checked(header: str) -> str:
    """The header in version 00, or nothing if it is not valid: such a one is ignored, never refused."""
    found = _HEADER.fullmatch(header.strip())
    if not found or (found[1] == "00" and found[5]):
        return ""
    return f"00-{found[2]}-{found[3]}-{found[4]}"
