"""Which offers are still worth trying, and when, after attempts that gave no usable machine."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from dayfly.market.offer import Offer
from dayfly.record.formats import End
from dayfly.record.run_record import RunState

_PASSED_OVER = (
    "capacity_unavailable",
    "quota_exceeded",
    "price_limit",
    "credentials_rejected",
    "boot_timeout",
    "gpu_unhealthy",
)
_BOOT_TIMEOUTS = 2  # one may be a bad host; a second is more likely the image or the network
_UNHEALTHY = 3  # likewise, but a marketplace can well have two bad hosts
Tried = list[tuple[Offer, End]]


@dataclass(frozen=True)
class Candidate:
    offer: Offer
    not_before: datetime | None = None


def is_false_start(end: End) -> bool:
    """Whether the attempt gave the job no usable machine, so that another offer may do better."""
    return end.status in ("refused", "abandoned") or end.reason in _PASSED_OVER or _is_error(end)


def candidates(state: RunState) -> list[Candidate]:
    """The offers to try, in order. Only the false starts since the last usable machine count."""
    ends = [(attempt.request.offer, attempt.end) for attempt in state.attempts if attempt.end]
    start = max((index + 1 for index, (_, end) in enumerate(ends) if not is_false_start(end)), default=0)
    false_starts = ends[start:]
    if sum(end.reason == "boot_timeout" for _, end in false_starts) >= _BOOT_TIMEOUTS:
        return []
    if sum(end.reason == "gpu_unhealthy" for _, end in false_starts) >= _UNHEALTHY:
        return []
    # The user's own machine would be the same one again, however much later.
    unfit = [offer for offer, end in ends if end.reason == "gpu_unhealthy" and not offer.gpu]
    # Before the first usable machine, an error is more likely the spec's fault than a temporary one.
    erred = {offer.provider for offer, end in false_starts if _is_error(end) and not start}
    offers = [
        offer
        for offer in state.run.offers
        if offer.provider not in erred
        and offer not in unfit
        and not any(_rules_out(tried, end, offer) for tried, end in false_starts)
    ]
    tried = [offer for offer, _ in false_starts]
    offers.sort(key=lambda offer: (len(_setbacks(offer, false_starts)), tried.count(offer)))
    found = (
        _in_turn(offer, false_starts, timedelta(seconds=state.run.spec.limits.queue)) for offer in offers
    )
    return list(filter(None, found))


def _is_error(end: End) -> bool:
    return end.status == "failed" and end.reason is None


def _rules_out(tried: Offer, end: End, offer: Offer) -> bool:
    if end.reason == "capacity_unavailable":  # a wait in one queue has spent limits.queue
        return tried.queues and offer.queues
    if end.reason == "quota_exceeded":  # a quota holds in every zone of a region
        return tried.model_copy(update={"zone": offer.zone, "place": offer.place}) == offer
    if end.reason == "credentials_rejected":
        return tried.provider == offer.provider
    # After an unhealthy machine the offer only goes to the back: its next one may be on another host.
    return end.reason not in (None, "gpu_unhealthy") and tried == offer


def _setbacks(offer: Offer, false_starts: Tried) -> list[datetime]:
    """The times of its temporary failures: no capacity, or an error of its provider."""
    return [
        end.ended_at
        for tried, end in false_starts
        if (tried == offer and end.reason == "capacity_unavailable")
        or (tried.provider == offer.provider and _is_error(end))
    ]


def _in_turn(offer: Offer, false_starts: Tried, queue: timedelta) -> Candidate | None:
    """When to try the offer again, with a growing pause. The last time is when `limits.queue` runs out."""
    if not (setbacks := _setbacks(offer, false_starts)):
        return Candidate(offer)
    give_up = min(at for tried, _ in false_starts for at in _setbacks(tried, false_starts)) + queue
    has_queued = any(tried.queues and end.reason == "capacity_unavailable" for tried, end in false_starts)
    if setbacks[-1] >= give_up or has_queued:
        return None
    pause = timedelta(seconds=min(30 * 2 ** len(setbacks), 600))
    return Candidate(offer, min(setbacks[-1] + pause, give_up))
