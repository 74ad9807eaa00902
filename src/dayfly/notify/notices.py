"""What the machines and the launchers tell each other through the record, so that one of them posts."""

from typing import Literal

from dayfly.record import revisions
from dayfly.record.formats import Receipt
from dayfly.record.run_record import RunRecord

WATCHED = "watched.json"  # of an attempt: a launcher is ending it
NOTIFIED = "notified.json"  # of a node: it will post nothing more


class Notice:
    """One piece of news. A hold that runs out has the name of the failure that began it."""

    def __init__(self, record: RunRecord, attempt_id: int, receipt: Receipt) -> None:
        status = "failed" if receipt.status == "held" else receipt.status
        retries = len(revisions.read(record))
        self.record = record
        self._name = "-".join(filter(None, [f"notices/{attempt_id}.{retries}", status, receipt.reason]))

    def is_settled(self) -> bool:
        """Whether it was posted, or a launcher has tried."""
        return self.record.has(f"{self._name}/posted.json") or self.record.has(f"{self._name}/launcher")

    def claim(self, side: Literal["machine", "launcher"], token: bytes) -> bool:
        """One machine may try, and after it one launcher."""
        return self.record.store.claim(self.record.key(f"{self._name}/{side}"), token)

    def mark_posted(self) -> None:
        self.record.stamp(f"{self._name}/posted.json")
