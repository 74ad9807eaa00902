"""A job's secrets and its inputs' keys, encrypted in the record. The machine's startup script has the key."""

import json
from collections.abc import Iterable, Mapping

from dayfly.errors import RecordError, UsageError
from dayfly.record.run_record import SECRETS, RunRecord
from dayfly.spec import env_file


def from_environment(names: Iterable[str]) -> dict[str, str]:
    variables = env_file.environment()
    if missing := [name for name in names if not variables.get(name)]:
        hint = f"Export them first, like `export {missing[0]}=...`, or give them with --env-file."
        raise UsageError(f"the job's secrets are not set: {', '.join(missing)}", hint)
    return {name: variables[name] for name in names}


def encrypt(record: RunRecord, values: Mapping[str, str]) -> str:
    """Stores the values and the inputs' credentials under a new encryption key, which it returns."""
    from cryptography.fernet import Fernet

    key, values = Fernet.generate_key(), {**values, **from_environment(record.run.spec.input_variables)}
    if values:
        record.store.put(record.key(SECRETS), Fernet(key).encrypt(json.dumps(values).encode()))
    return key.decode()


def decrypt(record: RunRecord, key: str) -> dict[str, str]:
    """The secrets that the job may see."""
    return _decrypted(record, key, record.run.spec.secrets)


def input_keys(record: RunRecord, key: str) -> dict[str, str]:
    return _decrypted(record, key, record.run.spec.input_variables)


def to_redact(record: RunRecord, key: str) -> list[str]:
    """All that a machine's logs must not show, its own login to the store included."""
    spec, access = record.run.spec, record.store.access
    values = _decrypted(record, key, (*spec.secrets, *spec.input_variables)).values()
    return [*values, *(access[part] for part in ("secret", "token") if access.get(part))]


def _decrypted(record: RunRecord, key: str, names: tuple[str, ...]) -> dict[str, str]:
    if not names:
        return {}
    from cryptography.fernet import Fernet, InvalidToken

    try:
        values: dict[str, str] = json.loads(Fernet(key).decrypt(record.store.get(record.key(SECRETS)) or b""))
    except InvalidToken:
        raise RecordError("the job's secrets are gone, or were encrypted with another key") from None
    return {name: value for name, value in values.items() if name in names}
