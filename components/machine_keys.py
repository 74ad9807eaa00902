"""The S3 keys that the user set aside for machines that have no identity of their own."""

import hashlib
import os
import uuid
from dataclasses import dataclass, field
from typing import Any

from obstore.exceptions import PermissionDeniedError

from dayfly.components import store_policy, sts
from dayfly.components.model import NO_STORAGE, Finding, JobRequest
from dayfly.errors import DayflyError, StoreError, UsageError
from dayfly.record import inputs
from dayfly.record.store import Store
from dayfly.spec.model import Location

ID, SECRET = "DAYFLY_MACHINE_S3_ACCESS_KEY_ID", "DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY"
NARROW = "DAYFLY_MACHINE_S3_NARROW"
SLACK_SECONDS = 3600  # for a slow create and boot
_BOTH = "DAYFLY_MACHINE_S3_*"
_REMEDY = (
    f"Set {ID} and {SECRET} to a key that can read, write and delete in the bucket, and read the inputs."
)
_OR_UNNARROWED = f"{NARROW}=no gives machines the keys with all their rights."
_LONGEST_RUN_ID = 110
_LAUNCH_SECRETS = ("AWS_SECRET_ACCESS_KEY", "SPACES_SECRET_ACCESS_KEY", "RUNPOD_S3_SECRET_ACCESS_KEY")


@dataclass(frozen=True)
class _Grant:
    access: dict[str, str] = field(repr=False)
    why_not_narrowed: str | None = None
    """None for narrowed keys. Otherwise `access` is the user's own keys, for this reason."""


def from_environment() -> dict[str, str] | None:
    key_id, secret = (os.environ.get(name, "").strip() for name in (ID, SECRET))
    return {"kind": "keys", "id": key_id, "secret": secret} if key_id and secret else None


def preflight(job: JobRequest[Any]) -> None:
    """Raises UsageError unless a machine could reach the record and the inputs."""
    if job.storage == NO_STORAGE:
        return
    try:
        if _tested_grant(job).why_not_narrowed is None:
            Store(job.storage).put(_marker_key(), b"")
    except StoreError as error:
        raise UsageError(error.what, error.hint) from None


def findings(job: JobRequest[Any] | None) -> list[Finding]:
    topic = "machine keys"
    try:
        if job is None:
            _keys()
            return [Finding(topic, None, f"{_BOTH} is set; give a job to try it on the bucket")]
        return [Finding(topic, True, _describe(job, _tested_grant(job)))]
    except DayflyError as error:
        return [Finding.failed(topic, error)]


def described(job: JobRequest[Any]) -> tuple[str, ...]:
    """For `Terms.credentials`. It asks the store, since only the store knows if it can narrow keys."""
    if job.offline:
        return (f"{_BOTH}, narrowed to this run if the store can do that, and otherwise with all its rights",)
    try:
        return (_describe(job, _trial_grant(job)[1]),)
    except DayflyError as error:
        return (f"{_BOTH}, perhaps with all its rights ({error.what})",)


def access(job: JobRequest[Any], record: Location, seconds: int) -> dict[str, str]:
    """A `Guest.access` for a machine that lives this long once it has started."""
    return _grant(job, record, seconds).access


def _keys() -> dict[str, str]:
    keys = from_environment()
    if keys is None:
        missing = " and ".join(name for name in (ID, SECRET) if not os.environ.get(name, "").strip())
        raise UsageError(f"the machine has no identity, so it needs a storage key in {missing}", _REMEDY)
    if not (keys["id"].isascii() and keys["id"].isprintable()):
        raise UsageError(f"{ID} holds a character that no key has", "Copy the key again.")
    return keys


def _shared_inputs(job: JobRequest[Any]) -> list[Location]:
    """The inputs that a machine reads with the same keys as its record."""
    storage = job.storage
    if storage.scheme != "s3":
        raise UsageError(f"the machine has no login for {storage.url}", "Set `storage` to an S3 bucket.")
    shared = {name: at for name, at in job.spec.inputs.items() if at.scheme != "file" and not at.credentials}
    for name, place in shared.items():
        if place.scheme != "s3":
            raise UsageError(f"the machine has no login for input `{name}` at {place.url}", "Copy it to S3.")
        if not (place.endpoint == storage.endpoint or (sts.is_amazon(place) and sts.is_amazon(storage))):
            hint = "Give it `credentials` of its own, or copy it to that service."
            raise UsageError(f"input `{name}` is on another S3 service than `storage`", hint)
    return list(shared.values())


def _grant(job: JobRequest[Any], record: Location, seconds: int) -> _Grant:
    shared, keys = _shared_inputs(job), _keys()
    if not _narrowing_is_on():
        return _unnarrowed(keys, f"{NARROW} is `no`")
    policy = store_policy.document(record, shared, sts.is_amazon(job.storage))
    if len(policy) > sts.MAX_POLICY_CHARACTERS:
        what = "the inputs' addresses do not all fit in the policy that narrows the machine's keys"
        raise UsageError(what, f"Put them in one folder, and make that the input. {_OR_UNNARROWED}")
    life_seconds = seconds + job.spec.limits.queue + SLACK_SECONDS
    try:
        return _Grant(sts.narrowed(job.storage, keys, policy, life_seconds))
    except sts.TooLongError as limit:
        return _unnarrowed(keys, f"{limit}, too short for `limits.duration`")
    except sts.RefusedError as refusal:
        # A proxy in trouble can answer just like a store that has no STS.
        if Store(job.storage).head(_marker_key()):
            what = f"the store has narrowed {_BOTH} before, and now does not: {refusal}"
            raise StoreError(what, f"Check the keys and try again. {_OR_UNNARROWED}") from None
        return _unnarrowed(keys, f"the store does not narrow it: {refusal}")
    except StoreError as error:
        raise StoreError(error.what, f"Try again. {_OR_UNNARROWED}") from None


def _unnarrowed(keys: dict[str, str], why: str) -> _Grant:
    for name in _LAUNCH_SECRETS:
        if os.environ.get(name, "").strip() == keys["secret"]:
            what = f"{SECRET} is your own {name}, and a machine would get it as it is ({why})"
            raise UsageError(what, f"Make a second key for machines. {_REMEDY}")
    return _Grant(keys, why)


def _narrowing_is_on() -> bool:
    value = os.environ.get(NARROW, "").strip().lower()
    if value not in ("", "yes", "true", "1", "on", "no", "false", "0", "off"):
        raise UsageError(f"{NARROW} must be `yes` or `no`", "Correct it, or unset it.")
    return value not in ("no", "false", "0", "off")


def _marker_key() -> str:
    """Where we record that the store narrows these keys: outside every run, so no machine can delete it."""
    return f"narrowed/{hashlib.sha256(_keys()['id'].encode()).hexdigest()[:16]}"


def _trial_grant(job: JobRequest[Any]) -> tuple[str, _Grant]:
    """A made-up run and its grant. Its id and duration are the longest that a real attempt can have."""
    run = f"runs/{uuid.uuid4().hex:-<{_LONGEST_RUN_ID}}"
    return run, _grant(job, job.storage / run, job.spec.limits.duration)


def _tested_grant(job: JobRequest[Any]) -> _Grant:
    """Tries the keys first, since a machine with wrong ones cannot report that, and bills while it waits."""
    run, grant = _trial_grant(job)
    store = Store(job.storage, grant.access)
    try:
        store.put(f"{run}/check", b"")
        store.delete(f"{run}/check")
        store.get(f"{run}/check")  # a machine must be able to tell a missing object from a forbidden one
        for item in job.inputs:
            if item.source and item.source.scheme == "s3" and not item.source.credentials and item.files:
                first = item.source if item.single else item.source / item.files[0].path
                inputs.store_of(item.name, first, {}, grant.access).head(first.prefix)
    except StoreError as error:
        raise UsageError(f"{_BOTH} does not work: {error.what}", _REMEDY) from None
    if grant.why_not_narrowed is None and _can_write(store, f"{run}-other/check"):
        Store(job.storage).delete(f"{run}-other/check")
        raise UsageError("the store's narrowed keys can still write to other runs", _OR_UNNARROWED)
    return grant


def _can_write(store: Store, key: str) -> bool:
    try:
        store.put(key, b"")
    except StoreError as error:
        if isinstance(error.__cause__, PermissionDeniedError):
            return False
        raise
    return True


def _describe(job: JobRequest[Any], grant: _Grant) -> str:
    bucket, why = job.storage.bucket, grant.why_not_narrowed
    if why:
        return f"{_BOTH} with all its rights, which opens the whole bucket {bucket} ({why})"
    names = f", and see the key names in {bucket}" if sts.is_amazon(job.storage) else ""
    return f"temporary keys made from {_BOTH}, which only write this run's record and read its inputs{names}"
