"""The tags that dayfly puts on a cloud's resources, read back with no record at hand."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from dayfly.errors import ProviderError
from dayfly.market.offer import Offer

if TYPE_CHECKING:
    from dayfly.record.formats import AttemptRequest

INSTALLATION, MACHINE, RUN = "dayfly-installation", "dayfly-machine", "dayfly-run"
ATTEMPT, DEADLINE, KEEP = "dayfly-attempt", "dayfly-deadline", "dayfly-keep"
SAVING = "dayfly-saving"  # on a volume whose job has ended. Unlike KEEP, a stored result overrules it
ALL = (INSTALLATION, RUN, ATTEMPT, MACHINE, DEADLINE)  # what a create puts on everything


@dataclass(frozen=True)
class FoundMachine:
    """An attempt, as far as the tags on its resources describe it."""

    name: str
    run_id: str
    """For display: a provider may have cut or respelt it."""
    deadline: datetime
    offer: Offer
    """Enough of it for the inventory to find and remove the machine, with the best rates that are known."""


def of_machine(request: "AttemptRequest", installation: str, run_id: str) -> dict[str, str]:
    deadline = str(int(request.deadline.timestamp()))
    return dict(zip(ALL, (installation, run_id, str(request.number), request.name, deadline), strict=True))


def found_machine(tags: Mapping[str, str], offer: Offer) -> FoundMachine:
    try:
        return FoundMachine(tags[MACHINE], tags[RUN], datetime.fromtimestamp(int(tags[DEADLINE]), UTC), offer)
    except (KeyError, ValueError, OverflowError, OSError):
        what = f"the tags of {tags.get(MACHINE, 'a resource')} in {offer.zone or offer.region} were changed"
        raise ProviderError(what, f"Delete it by hand, or remove its tag `{INSTALLATION}`.") from None
