"""A job's secrets, inputs' keys and webhook, encrypted in the record. The startup script has the key."""

import hashlib
import json
import os
from collections.abc import Collection, Mapping

from dayfly.errors import RecordError, UsageError
from dayfly.record.run_record import SECRETS, RunRecord
from dayfly.spec import env_file, env_secrets
from dayfly.spec.token_patterns import credentials_in_script


def known(names: Collection[str]) -> dict[str, str]:
    """The values that this process has: as typed under `env`, or else from its environment."""
    variables = env_file.environment() | env_secrets.values_of(names)
    return {str(name): variables[name] for name in names if variables.get(name)}


def from_environment(names: Collection[str]) -> dict[str, str]:
    values = known(names)
    if missing := [name for name in names if name not in values]:
        hint = f"Export them first, like `export {missing[0]}=...`, or give them with --env-file."
        raise UsageError(f"the job's secrets are not set: {', '.join(missing)}", hint)
    return values


def hand_to_engine(record: RunRecord, names: Collection[str]) -> None:
    """Passes typed values to the engines that this process starts. They are for this run alone."""
    for name in handed_to_engine(record):  # for an earlier run of this id
        del os.environ[_prefix(record) + name]
    os.environ.update({_prefix(record) + name: value for name, value in env_secrets.values_of(names).items()})


def handed_to_engine(record: RunRecord) -> dict[str, str]:
    prefix = _prefix(record)
    return {name.removeprefix(prefix): value for name, value in os.environ.items() if name.startswith(prefix)}


def _prefix(record: RunRecord) -> str:
    return f"DAYFLY_RUN_SECRET_{hashlib.sha256(os.fsencode(record.url)).hexdigest()[:16]}_"


def encrypt(record: RunRecord, values: Mapping[str, str]) -> str:
    """Stores the values and the agent's own secrets under a new encryption key, which it returns."""
    from cryptography.fernet import Fernet

    others = [name for name in record.run.spec.agent_variables if name not in values]
    key, values = Fernet.generate_key(), {**values, **from_environment(others)}
    if values:
        record.store.put(record.key(SECRETS), Fernet(key).encrypt(json.dumps(values).encode()))
    return key.decode()


def update(record: RunRecord, key: str, values: Mapping[str, str]) -> None:
    """Adds secrets, or gives them new values. An old value is kept too, since a file may still hold it."""
    from cryptography.fernet import Fernet

    if values:
        old = every(record, key)
        old |= {f"{name} {len(old)}": old[name] for name in values.keys() & old.keys()}
        record.store.put(record.key(SECRETS), Fernet(key).encrypt(json.dumps({**old, **values}).encode()))


def decrypt(record: RunRecord, key: str) -> dict[str, str]:
    """The secrets that the job may see."""
    return stored(record, key, record.run.spec.secrets)


def input_keys(record: RunRecord, key: str) -> dict[str, str]:
    return stored(record, key, record.run.spec.input_variables)


def webhook(record: RunRecord, key: str) -> str | None:
    name = record.run.spec.notify
    return _opened(record, key).get(name) if name else None


def to_redact(record: RunRecord, key: str) -> list[str]:
    """The job's secrets, its inputs' keys, its webhook, and the credentials that are typed in its scripts."""
    spec = record.run.spec
    typed = credentials_in_script(f"{spec.setup or ''}\n{spec.run or ''}")
    return [*stored(record, key, (*spec.secrets, *spec.agent_variables)).values(), *typed]


def stored(record: RunRecord, key: str, names: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in _opened(record, key).items() if name in names} if names else {}


def every(record: RunRecord, key: str) -> dict[str, str]:
    return _opened(record, key) if record.has(SECRETS) else {}


def _opened(record: RunRecord, key: str) -> dict[str, str]:
    from cryptography.fernet import Fernet, InvalidToken

    try:
        values: dict[str, str] = json.loads(Fernet(key).decrypt(record.store.get(record.key(SECRETS)) or b""))
    except InvalidToken:
        raise RecordError("the job's secrets are gone, or were encrypted with another key") from None
    return values
