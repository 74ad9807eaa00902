"""The launcher's Cloud API credential, and the one that is set aside for machines."""

import os
from dataclasses import dataclass, field

from dayfly.errors import UsageError

LAUNCHER, MACHINE = "VERDA", "DAYFLY_MACHINE_VERDA"
WHERE = "Make one in Verda's console, on the project's page under Keys, Cloud API Credentials."


@dataclass(frozen=True)
class Credential:
    prefix: str
    id: str = field(repr=False)
    secret: str = field(repr=False)

    def rejected(self) -> tuple[str, str]:
        """What to say once Verda has refused it."""
        if _is_inference_key(self.id, self.secret):
            return _inference_key(self.prefix)
        hint = f"They are wrong or deleted, or an inference key, which cannot rent machines. {WHERE}"
        return f"Verda rejected {variables(self.prefix)}", hint


def variables(prefix: str) -> str:
    return f"{prefix}_CLIENT_ID and {prefix}_CLIENT_SECRET"


def base_url() -> str:
    return (os.environ.get("VERDA_BASE_URL") or "https://api.verda.com/v1").rstrip("/")


def is_given(prefix: str) -> bool:
    return any(_pair(prefix))


def launcher() -> Credential | None:
    return _read(LAUNCHER)


def launcher_missing() -> UsageError:
    if os.environ.get("VERDA_INFERENCE_KEY"):
        what = f"{variables(LAUNCHER)} are not set, and an inference key cannot rent machines"
        return UsageError(what, WHERE)
    return UsageError(f"{variables(LAUNCHER)} are not set", WHERE)


def machine() -> Credential | None:
    found = _read(MACHINE)
    if found and found.secret == os.environ.get(f"{LAUNCHER}_CLIENT_SECRET", "").strip():
        what = f"{MACHINE}_* is the launcher's credential, which must never be on a machine"
        raise UsageError(what, f"Give machines one of their own. {WHERE}")
    return found


def machine_missing() -> UsageError:
    what = f"this run's machines are to remove themselves, but {variables(MACHINE)} are not set here"
    return UsageError(what, "Set them, and try again.")


def _pair(prefix: str) -> list[str]:
    return [os.environ.get(f"{prefix}_CLIENT_{part}", "").strip() for part in ("ID", "SECRET")]


def _read(prefix: str) -> Credential | None:
    client, secret = _pair(prefix)
    if client and secret:
        return Credential(prefix, client, secret)
    if _is_inference_key(client, secret):
        raise UsageError(*_inference_key(prefix), code="credentials_rejected")
    if client or secret:
        raise UsageError(f"only one of {variables(prefix)} is set", "Set both.")
    return None


def _is_inference_key(*texts: str) -> bool:
    return any(
        text.startswith("dc_") or text == os.environ.get("VERDA_INFERENCE_KEY") != "" for text in texts
    )


def _inference_key(prefix: str) -> tuple[str, str]:
    return f"{prefix}_CLIENT_* holds an inference key, which cannot rent machines", WHERE
