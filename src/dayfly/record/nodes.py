"""An attempt with several nodes: what they tell each other, and how their reports are combined."""

import re
from collections.abc import Sequence
from typing import TypeVar

from dayfly.record.formats import End, Ending, Heartbeat, Reason, Result, Stored

PRESENCE, HALT = "presence.json", "halt.json"
Ended = TypeVar("Ended", Result, End)
# Causes come before their effects: when one machine is lost, the job fails on all the others.
_GRAVEST_FIRST = (
    *("upload_failed", "price_limit", "max_run_duration_reached", "budget_exceeded", "provider_reclaimed"),
    *("boot_timeout", "gpu_unhealthy", "setup_failed", "gpu_idle", "stalled", "cancelled", "machine_lost"),
    "job_failed",
)


class Presence(Stored):
    """What a node tells the others. It is written again every few seconds, with the next `beat`."""

    beat: int = 0
    address: str
    agent_port: int  # which only accepts and closes, to show that the machine is alive
    job_port: int
    restored: str | None = None  # once it is ready to start the job: what it starts from
    round: int = 0  # of `restored`: the job starts again after each fallback
    has_changes: bool = False  # it has changes that no snapshot holds yet
    has_saves: bool = False  # its job has done more than append to files
    stalled_checks: int = 0  # how many checks in a row have found its job quiet for all of `limits.stall`
    is_short_of_money: bool = False  # its budget cannot pay for a snapshot yet
    ended_round: int = -1
    would_fall_back: bool = False  # to an older snapshot, after `ended_round`
    complaints: tuple[str, ...] = ()  # its job's error messages about restored files


class Halt(Stored):
    """The first event that ended the job on any node. The other nodes then stop too."""

    node: int
    status: Ending
    reason: Reason | None
    detail: str | None
    exit_code: int | None = None
    grace_seconds: float = 15


def gravest(found: Sequence[Ended]) -> Ended:
    def place(one: Ended) -> tuple[bool, int]:
        key = one.reason or one.status
        rank = _GRAVEST_FIRST.index(key) if key in _GRAVEST_FIRST else len(_GRAVEST_FIRST)
        return one.status == "succeeded", rank

    return min(found, key=place)


def artifact_path(path: str, node: int, nodes: int) -> str:
    """Node 0's outputs keep their names, unless they could be taken for another node's."""
    is_plain = node == 0 and not (nodes > 1 and re.match(r"node-\d+(/|$)", path))
    return path if is_plain else f"node-{node}/{path}"


def result_of(results: Sequence[Result | None], end: End | None) -> Result | None:
    """The combined result. None until every node has one, or the attempt has ended and some node has."""
    written = [result for result in results if result]
    if len(written) < len(results) and not (written and end and end.nodes):
        return None
    if end and end.machine is None and not end.volume_kept:
        return None  # it was rolled back before any job ran
    every = [result or _result_from(end.nodes[node]) for node, result in enumerate(results) if end] or written
    artifacts = {file.path: file for result in written for file in result.artifacts}
    combined = {
        "finished_at": max(result.finished_at for result in written),
        "metrics": {name: value for result in reversed(written) for name, value in result.metrics.items()},
        "artifacts": tuple(artifacts[path] for path in sorted(artifacts)),
        "checkpoints": every[0].checkpoints,
        "keep_volume": any(result.keep_volume for result in written),
    }
    return gravest(every).model_copy(update=combined)


def heartbeat_of(beats: Sequence[Heartbeat | None]) -> Heartbeat | None:
    """The phase is that of the node that is furthest behind."""
    found = [beat for beat in beats if beat]
    if not found:
        return None
    phases = ("staging", "setup", "running", "saving")
    combined = {
        "at": max(beat.at for beat in found),
        "phase": min((beat.phase for beat in found), key=phases.index),
        "metrics": {name: value for beat in reversed(found) for name, value in beat.metrics.items()},
        "moved_bytes": sum(beat.moved_bytes for beat in found),
    }
    holds = [beat.held for beat in found if beat.held]
    is_held = len(holds) == len(beats) and len({held.revision for held in holds}) == 1
    held = min(holds, key=lambda held: held.until) if is_held else None
    return found[0].model_copy(update=combined | {"held": held})


def _result_from(end: End) -> Result:
    fields = end.model_dump(include={"status", "reason", "detail"})
    never_started = {"status": "interrupted"} if end.status in ("refused", "abandoned") else {}
    return Result.model_validate(fields | never_started | {"finished_at": end.ended_at})
