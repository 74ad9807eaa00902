"""The webhook's address. It is a secret, so no message repeats it."""

import contextlib
import re
from urllib.parse import urlsplit

from dayfly.errors import UsageError
from dayfly.record import job_secrets
from dayfly.spec.model import JobSpec


def known(spec: JobSpec) -> str | None:
    """The address that this process has, if it is well formed."""
    value = _value(spec)
    return value if _is_address(value) else None


def require(spec: JobSpec) -> None:
    """For a launch. A job without `notify` passes."""
    if not (name := spec.notify):
        return
    if name in spec.env:
        what = f"`{name}` is in `env`, where the webhook's address would be stored unencrypted"
        raise UsageError(what, "Remove it there, and export it or give it with --env-file.")
    if not (value := _value(spec)):
        hint = f"Export the webhook's address, like `export {name}=https://...`, or give it with --env-file."
        raise UsageError(f"the variable {name}, which `notify` names, is not set", hint)
    if not _is_address(value):
        hint = "Give it the whole address, from `https://` on, with no quotes or spaces."
        raise UsageError(f"the variable {name}, which `notify` names, does not hold an address", hint)


def _value(spec: JobSpec) -> str:
    # One of `secrets` may have its value with it. A pasted value often ends in a line break.
    return job_secrets.known((*spec.secrets, *spec.agent_variables)).get(spec.notify or "", "").strip()


def _is_address(value: str) -> bool:
    if re.fullmatch(r"(?i:https?)://[!-~]+", value) and not re.search(r'["<>]', value):
        with contextlib.suppress(ValueError):
            parts = urlsplit(value)
            return bool(parts.hostname and parts.hostname.encode("idna")) and parts.port != 0
    return False
