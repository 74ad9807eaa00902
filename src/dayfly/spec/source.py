"""Where a spec was read from, so that `retry` can read it again."""

import hashlib
import json

from pydantic import BaseModel

from dayfly.spec.document import Document

# What a retry may change. The other keys chose the machine, its limits and its inputs.
RETRY_KEYS = ("setup", "run", "args", "function", "recipe", "env", "secrets")


class Source(BaseModel, frozen=True, defer_build=True):
    file: str
    overridden: tuple[str, ...] = ()  # only the keys, since a value may be a secret
    fixed: dict[str, str] = {}  # see `fixed_keys`


def fixed_keys(document: Document) -> dict[str, str]:
    """A digest of each key that a retry cannot change, as the file has it."""
    found = ((key, value) for key, value in document.own_keys.items() if key not in RETRY_KEYS)
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
        for key, value in found
        if value is not None
    }
