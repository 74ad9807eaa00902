"""What a new machine downloads, and from where."""

import os
import re

from dayfly.errors import UsageError

PYTHON_VERSION = "3.12.14"  # uv has the hash of each Python that it knows
UV_VERSION = "0.12.21"
UV_SHA256 = "23f02075b652bb1df64178cfae41b5caf160822e720e2663568f3f5d63bc52c0"
_UV_FILE = f"uv/releases/download/{UV_VERSION}/uv-x86_64-unknown-linux-gnu.tar.gz"

_ADDRESS = r"(https?|file)://\S{1,1000}"
_ONE = (_ADDRESS, "an address like `https://host/path`")
_RULES = {
    "DAYFLY_UV_URL": (rf"{_ADDRESS}( {_ADDRESS})*", "one or more addresses, with a space between them"),
    "DAYFLY_UV_SHA256": (r"[0-9a-f]{64}", "64 hexadecimal digits, in lower case"),
    "DAYFLY_PYTHON_MIRROR": _ONE,
    "DAYFLY_INDEX_URL": _ONE,
}
_DEFAULTS = {
    "DAYFLY_UV_URL": f"https://releases.astral.sh/github/{_UV_FILE} https://github.com/astral-sh/{_UV_FILE}",
    "DAYFLY_UV_SHA256": UV_SHA256,
}


def settings() -> dict[str, str]:
    """Reads them from the launcher's environment. An empty value leaves the choice to uv."""
    found = {name: os.environ.get(name, "").strip() or _DEFAULTS.get(name, "") for name in _RULES}
    for name, (pattern, form) in _RULES.items():
        if found[name] and not re.fullmatch(pattern, found[name]):
            # The value is not repeated, since an address may hold a password.
            raise UsageError(f"{name} must be {form}", "Correct it, or unset it to use the default.")
    return found
