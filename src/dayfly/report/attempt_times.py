"""How each attempt in a receipt spent its time: booting, working, or redoing lost work."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from dayfly.market.cost import HOUR
from dayfly.record import bench
from dayfly.record.formats import AttemptLine, Receipt, Usage

FAILURES = ("provider_reclaimed", "machine_lost")


@dataclass(frozen=True)
class AttemptTimes:
    """The times of one attempt, summed over its nodes. A time is None if the receipt does not record it."""

    line: AttemptLine
    machines: tuple[Usage, ...]
    is_staged: bool  # it belongs to a `bench --interrupt` run
    has_succeeded: bool

    @property
    def has_failed(self) -> bool:
        return self.line.reason in FAILURES

    @property
    def seconds(self) -> int:
        return sum(map(_seconds, self.machines))

    @property
    def ended_at(self) -> datetime:
        ends = (one.ended_at for one in self.machines)
        return self.line.ended_at or max(ends, default=self.line.started_at)

    @property
    def boot_seconds(self) -> int | None:
        return _total([one.boot_seconds for one in self.machines])

    @property
    def redone_seconds(self) -> int | None:
        return _total([one.redone_seconds for one in self.machines])

    @property
    def began_at(self) -> datetime | None:
        """When the job's command was running on every node."""
        if self.boot_seconds is None:
            return None
        only_booted = any(one.boot_seconds == _seconds(one) for one in self.machines)
        if only_booted and not self.has_succeeded:  # a short job may end in the second it began
            return None
        return max(one.started_at + timedelta(seconds=one.boot_seconds or 0) for one in self.machines)

    def price(self, seconds: int) -> Decimal:
        """The price of that time on one node."""
        return (self.machines[0].hourly_usd if self.machines else Decimal(0)) * seconds / HOUR


def attempt_times(receipt: Receipt) -> list[AttemptTimes]:
    """Pairs each attempt with its `usage`, which has the same order but also lists rolled-back launches."""
    left = [one for one in receipt.usage if one.kind == "attempt"]
    is_staged = receipt.tags.get(bench.KIND_TAG) == bench.INTERRUPT
    found: list[AttemptTimes] = []
    for line in receipt.attempts:
        machines: tuple[Usage, ...] = ()
        for start, one in enumerate(left):
            if one.provider == line.provider and one.started_at >= line.started_at:
                machines, left = tuple(left[start : start + line.nodes]), left[start + line.nodes :]
                break
        has_succeeded = line is receipt.attempts[-1] and receipt.status == "succeeded"
        found.append(AttemptTimes(line, machines, is_staged, has_succeeded))
    return found


def _seconds(one: Usage) -> int:
    return max(int((one.ended_at - one.started_at).total_seconds()), 0)


def _total(parts: list[int | None]) -> int | None:
    return sum(filter(None, parts)) if parts and None not in parts else None
