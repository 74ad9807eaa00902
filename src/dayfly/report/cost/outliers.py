"""Days and runs that cost far more than those before them."""

import collections
import statistics
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from dayfly.market.cost import usd
from dayfly.record.formats import Receipt

FACTOR = 3
LEAST_EXCESS_USD = 1  # three times a few cents is no news
LEAST_HISTORY, MOST_HISTORY = 3, 30


class Outlier(BaseModel, frozen=True):
    kind: Literal["day", "run"]
    id: str
    usd: Decimal
    usual_usd: Decimal  # the median of its history


class _History:
    """Earlier amounts above zero. A quiet weekend or a refused run says nothing about what is usual."""

    def __init__(self) -> None:
        self._amounts: collections.deque[Decimal] = collections.deque(maxlen=MOST_HISTORY)

    def add(self, amount: Decimal) -> Decimal | None:
        """Records the amount. If it is far above the usual amount, returns the usual one."""
        usual = statistics.median(self._amounts) if len(self._amounts) >= LEAST_HISTORY else None
        if amount:
            self._amounts.append(amount)
        if usual and amount > FACTOR * usual and amount >= usual + LEAST_EXCESS_USD:
            return usd(usual)
        return None


def among_days(spend: Mapping[date, Decimal]) -> Iterator[tuple[date, Outlier]]:
    history = _History()
    for day in sorted(spend):
        if (usual := history.add(spend[day])) is not None:
            yield day, Outlier(kind="day", id=day.isoformat(), usd=spend[day], usual_usd=usual)


def among_runs(receipts: Sequence[Receipt]) -> Iterator[tuple[int, Outlier]]:
    """The outliers with their indexes in `receipts`. A run is compared with earlier runs of the same job."""
    histories: dict[str, _History] = collections.defaultdict(_History)
    for number, receipt in sorted(enumerate(receipts), key=lambda pair: pair[1].created_at.timestamp()):
        amount = receipt.cost.total_usd
        if (usual := histories[receipt.name].add(amount)) is not None:
            yield number, Outlier(kind="run", id=receipt.run_id, usd=amount, usual_usd=usual)
