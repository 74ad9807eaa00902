"""Whether a job in a user's stack differs from the run that the stack holds, and may replace it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dayfly.errors import UsageError, suggest
from dayfly.plan.decide import Launch, Nothing, decide
from dayfly.record.run_record import RunRecord
from dayfly.spec.model import JobSpec
from dayfly.stacks.attempts.status import observe
from dayfly.stacks.reporter import Clock

_EVERYTHING = ("*", "job")
_NAMES = (*_EVERYTHING, "spec", "code", "run_name", *JobSpec.model_fields)


def keys_of(spec: JobSpec) -> dict[str, str]:
    """By dotted key. The paths are left out, since they differ between checkouts."""

    def flat(key: str, value: object) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from flat(f"{key}.{name}", item)
        else:
            yield key, value if isinstance(value, str) else json.dumps(value)

    spec = spec.model_copy(update={"secrets": tuple(sorted(spec.secrets))})
    # Only what the user has set, so that a release with other defaults changes no job.
    paths = {"workdir", "inputs", "storage"}
    given = spec.model_dump(mode="json", exclude=paths, exclude_defaults=True, exclude_unset=True)
    return dict(pair for key, value in given.items() for pair in flat(key, value))


def check_ignored(names: Sequence[str]) -> None:
    for name in names:
        if (first := name.partition(".")[0]) not in _NAMES:
            raise UsageError(f"ignore_changes: a job has no `{first}`", suggest(first, _NAMES))


def changed_keys(record: RunRecord, held: Mapping[str, Any] | None, wanted: Mapping[str, Any]) -> list[str]:
    """`held` is the `job` that `Run` was created with, and `wanted` has today's inputs of `Run`.

    A value that a preview does not know counts as changed.
    """
    job, ignored = wanted.get("job"), wanted["ignored"]
    place = {"storage": record.store.location.url, "run_name": record.run.owner.name}
    keys = [key for key, value in place.items() if job and job.get(key, value) != value]
    if not job:  # it cannot be read
        keys += ["job"]
    elif held:
        keys += sorted(key for key in {*held, *job} - {*place} if held.get(key) != job.get(key))
    elif wanted["fingerprint"] != record.run.fingerprint and not ignored:
        keys += ["job"]  # the first release stored only one digest of the spec and the code
    return [key for key in keys if not any(_covers(name, key) for name in ignored)]


def _covers(name: str, key: str) -> bool:
    name = "code" if name == "workdir" else name.removeprefix("job.")
    is_spec = name == "spec" and key not in ("code", "job")
    return name in _EVERYTHING or is_spec or f"{key}.".startswith(f"{name}.")


def is_replaceable(record: RunRecord) -> bool:
    """Whether nothing would be lost with it: it has ended, or its job has never started."""
    state, observed = observe(record)
    decision = decide(state, observed, Clock().now())
    has_started = any(one.heartbeat or one.result for one in state.attempts)
    return isinstance(decision, Nothing) or (isinstance(decision, Launch) and not has_started)
