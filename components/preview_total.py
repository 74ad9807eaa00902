"""Tells a preview's reader what each job or machine would cost, and what all of them would."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal

import pulumi
from pulumi.runtime import settings

from dayfly.market.cost import format_usd
from dayfly.record.formats import Cost


@dataclass
class _Tally:
    undecided: int = 0
    costs: list[Cost] = field(default_factory=list)


_TALLIES: weakref.WeakKeyDictionary[pulumi.Resource, _Tally] = weakref.WeakKeyDictionary()


def worst_case(*costs: Cost) -> str:
    bounded = [cost.worst_case_usd for cost in costs if isinstance(cost.worst_case_usd, Decimal)]
    total = format_usd(sum(bounded, Decimal(0)), "up")
    return f"worst case ${total}" if len(bounded) == len(costs) else "worst case unbounded"


def counted() -> contextlib.AbstractContextManager[Callable[[Cost], None]]:
    """Call it in a constructor, and later enter it to add a cost. The last one to leave logs the total."""
    root = settings.get_root_resource()
    tally = _TALLIES.setdefault(root, _Tally()) if root else _Tally()
    tally.undecided += 1

    @contextlib.contextmanager
    def deciding() -> Iterator[Callable[[Cost], None]]:
        yield tally.costs.append
        tally.undecided -= 1
        if not tally.undecided and len(tally.costs) > 1 and pulumi.runtime.is_dry_run():
            pulumi.log.info(f"total of {len(tally.costs)} launches: {worst_case(*tally.costs)}")

    return deciding()
