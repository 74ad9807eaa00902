"""A run's key. Only its machines have it, and whoever can decrypt its Pulumi state."""

from dayfly.errors import EngineError, UsageError
from dayfly.record.run_record import RunRecord
from dayfly.stacks.engine.backend import is_elsewhere
from dayfly.stacks.engine.driver import Engine
from dayfly.stacks.reporter import Reporter

_HINT = "Run this on the computer that launched it, or with the same Pulumi backend and passphrase."


def key_of(record: RunRecord, reporter: Reporter) -> str:
    owner, why = record.run.owner, "its Pulumi state is not here"
    try:
        is_here = not (owner.managed and is_elsewhere(owner, must_exist=True))
        if is_here and (key := Engine(owner, {}, False, reporter).run_key(record.url)):
            return key
    except EngineError as error:
        why = error.what
    raise UsageError(f"you do not have the key of the run `{record.run_id}`: {why}", _HINT)
