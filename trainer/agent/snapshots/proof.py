"""Whether a job has saved since its restore, which proves that the restore was of use.

A wrong no costs a second try. A wrong yes costs the fallback, so a log or a traceback must not pass.
"""

import hashlib
from collections.abc import Sequence

from dayfly.record.snapshots.trees import Entry
from dayfly.record.snapshots.writer import Source
from dayfly.trainer.agent.snapshots.moments import REST_SECONDS

SOON_SECONDS = 15 * 60  # after which a failure is no longer put down to the restore
_LEAST_BYTES = 2**16  # of a checkpoint that lies beside something larger


def holds_a_save(sources: Sequence[Source], before: Sequence[Entry], is_late: bool) -> bool:
    """Whether a file with new bytes is like the job's largest. Once it `is_late` in the job, so that its
    start-up is over, like the largest of any earlier save: the largest of all may be a dataset."""
    lasting = sorted((e for e in before if e.kind == "file" and not e.grows), key=lambda e: e.modified_ns)
    largest = max(lasting, key=lambda entry: entry.bytes, default=None)
    sizes = {size for size in _largest_of_each_save(lasting) if is_late and size >= _LEAST_BYTES}
    sizes |= {largest.bytes} if largest else set()
    known = {entry.sha256 for entry in before}
    for source in sources:
        entry = source.entry
        is_alike = any(size / 2 <= entry.bytes <= size * 2 for size in sizes)
        if (is_alike or (largest and largest.path == entry.path)) and entry.bytes and not entry.grows:
            digest = hashlib.sha256()
            for piece in source.read(entry, 0, entry.bytes):
                digest.update(piece)
            if digest.hexdigest() not in known:
                return True
    return False


def _largest_of_each_save(oldest_first: Sequence[Entry]) -> list[int]:
    sizes: list[int] = []
    for before, entry in zip([None, *oldest_first], oldest_first, strict=False):
        if before and entry.modified_ns - before.modified_ns < REST_SECONDS * 10**9:
            sizes[-1] = max(sizes[-1], entry.bytes)
        else:
            sizes.append(entry.bytes)
    return sizes
