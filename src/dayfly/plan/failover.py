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
MOST_ERRORS = 3  # in a row, of one provider
_LAST_TRY_PAUSE = timedelta(seconds=30)  # so that one short outage cannot use them all up
Tried = list[tuple[Offer, End]]


@dataclass(frozen=True)
class Candidate:
    offer: Offer
    not_before: datetime | None = None


def is_false_start(end: End) -> bool:
    """Whether the attempt gave the job no usable machine, so that another offer may do better."""
    return end.status in ("refused", "abandoned") or end.reason in _PASSED_OVER or is_error(end)


def is_error(end: End) -> bool:
    """Whether its create failed for a cause that we do not know."""
    return end.status == "failed" and end.reason is None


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
    # Before the first usable machine, so many errors are more likely the spec's fault than an outage.
    erred = {
        offer.provider
        for offer, _ in false_starts
        if not start and len(_errors(offer.provider, false_starts)) >= MOST_ERRORS
    }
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


def _errors(provider: str, false_starts: Tried) -> list[datetime]:
    """The times of its errors since the last answer that we understood."""
    times: list[datetime] = []
    for offer, end in false_starts:
        if offer.provider == provider and end.status != "abandoned":
            times = [*times, end.ended_at] if is_error(end) else []
    return times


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
    """The times at which it had no capacity, or at which its provider's errors had become an outage."""
    outage = _errors(offer.provider, false_starts)[MOST_ERRORS - 1 :]
    ends = (end for tried, end in false_starts if tried == offer)
    return [end.ended_at for end in ends if end.reason == "capacity_unavailable"] + outage


def _in_turn(offer: Offer, false_starts: Tried, queue: timedelta) -> Candidate | None:
    """When to try the offer again, with a growing pause. The last time is when `limits.queue` runs out."""
    errors = _errors(offer.provider, false_starts)
    times = [errors[-1] + min(_LAST_TRY_PAUSE, queue)] if len(errors) == MOST_ERRORS - 1 else []
    if setbacks := _setbacks(offer, false_starts):
        give_up = min(at for tried, _ in false_starts for at in _setbacks(tried, false_starts)) + queue
        has_queued = any(tried.queues and end.reason == "capacity_unavailable" for tried, end in false_starts)
        if setbacks[-1] >= give_up or has_queued:
            return None
        pause = timedelta(seconds=min(30 * 2 ** len(setbacks), 600))
        times.append(min(setbacks[-1] + pause, give_up))
    return Candidate(offer, max(times, default=None))
