"""Logs are numbered chunks that never change, so a reader needs no listing and misses nothing."""

import collections
import re
from collections.abc import Iterator

from dayfly.record.run_record import RunRecord, attempt_key


def chunk_name(attempt_id: int, index: int, node: int = 0) -> str:
    return attempt_key(attempt_id, f"logs/{index:06d}.log", node)


class LogReader:
    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self._seen: collections.Counter[tuple[int, int]] = collections.Counter()
        self._in_line: int | None = None  # the node whose last chunk stopped in mid-line

    def skip(self, attempt_id: int) -> None:
        """Passes over what this attempt has logged so far."""
        for node in range(self.record.run.spec.nodes):
            chunks = self.record.store.objects(self.record.key(attempt_key(attempt_id, "logs", node)))
            self._seen[attempt_id, node] = sum(meta["path"].endswith(".log") for meta in chunks)

    def new(self, attempt_id: int) -> Iterator[bytes]:
        """The chunks of this attempt that have not been returned yet."""
        record, is_more = self.record, True
        while is_more:
            is_more = False
            for node in range(record.run.spec.nodes):
                name = chunk_name(attempt_id, self._seen[attempt_id, node] + 1, node)
                if (chunk := record.store.get(record.key(name))) is not None:
                    self._seen[attempt_id, node] += 1
                    is_more = True
                    yield self._labelled(chunk, node)

    def _labelled(self, chunk: bytes, node: int) -> bytes:
        """Starts each line with its node's number, except for node 0. No two nodes share a line."""
        label = b"[node %d] " % node if node else b""
        start = b"" if self._in_line == node else label if self._in_line is None else b"\n" + label
        self._in_line = None if chunk.endswith(b"\n") else node
        return start + (re.sub(rb"(?s)(\r\n|\n|\r(?!\n))(?=.)", rb"\1" + label, chunk) if node else chunk)
