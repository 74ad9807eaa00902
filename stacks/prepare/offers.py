"""Step 3 of a plan: asks the job's providers what they offer, and completes each offer's price."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import Any

from dayfly.components import pricing, registry
from dayfly.components.model import JobRequest
from dayfly.errors import DayflyError, NoOfferError, UsageError
from dayfly.market import catalog, cost
from dayfly.market.offer import Offer
from dayfly.plan.budget import seconds_within
from dayfly.spec import trial
from dayfly.spec.model import JobSpec, Location
from dayfly.stacks.prepare.providers import ANY, PROVIDER_ERRORS, ProviderOffers


def gather_offers(
    spec: JobSpec, allowed: Mapping[str, JobSpec], request_of: Callable[[JobSpec, str], JobRequest[Any]]
) -> ProviderOffers:
    """`allowed` has the spec for each provider to ask, with only the regions and GPUs that a policy allows.

    If that finds nothing, the providers are asked for `spec` itself, so that the error can name the rule.
    """
    found = _ask({name: request_of(narrow, name) for name, narrow in allowed.items()})
    if not found.offers and (narrowed := [name for name, narrow in allowed.items() if narrow != spec]):
        wider = _ask({name: request_of(spec, name) for name in narrowed})
        found = ProviderOffers(wider.offers, found.problems)
    return found.required()


def on_demand_offers(
    allowed: Mapping[str, JobSpec], request_of: Callable[[JobSpec, str], JobRequest[Any]]
) -> ProviderOffers:
    """What the same job would get on demand. It may be nothing."""
    changed = {name: spec.model_copy(update={"market": "on-demand"}) for name, spec in allowed.items()}
    return _ask({name: request_of(spec, name) for name, spec in changed.items()})


def _ask(requests: Mapping[str, JobRequest[Any]]) -> ProviderOffers:
    def ask(name: str) -> list[Offer] | DayflyError:
        try:
            return _offers_of(name, requests[name])
        except PROVIDER_ERRORS as problem:
            return problem

    with ThreadPoolExecutor(len(requests)) as pool:
        answers = dict(zip(requests, (pool.map if len(requests) > 1 else map)(ask, requests), strict=True))
    return ProviderOffers(
        {name: answer for name, answer in answers.items() if isinstance(answer, list)},
        {name: answer for name, answer in answers.items() if isinstance(answer, DayflyError)},
    )


def _offers_of(name: str, job: JobRequest[Any]) -> list[Offer]:
    provider, limits = registry.provider(name), job.spec.limits
    may_lack_login = job.spec.provider == ANY and not (
        job.offline or "login" in job.spec.options.get(name, {})
    )
    if may_lack_login and not registry.launchable(name).has_credentials():
        raise UsageError(
            f"there are no credentials for {name}", "`dayfly check PROVIDER` says what it needs."
        )
    found = [offer.times(job.spec.nodes) for offer in provider.offers(job)]
    if not found:
        raise NoOfferError(f"{name} has nothing that fits", "Loosen `gpu`, `regions` or `market`.")
    allowed = [offer for offer in found if job.spec.allows_price(offer.hourly_usd)]
    if not allowed:
        least = cost.format_usd(cost.usd(min(offer.hourly_usd for offer in found)), "down", limits.price)
        whole = f" for {job.spec.nodes} nodes" if job.spec.nodes > 1 else ""
        what = f"{name} costs at least ${least} an hour all in{whole}, over limits.price of ${limits.price}"
        raise NoOfferError(what, "Raise the limit, or ask for a smaller GPU or disk.")
    usd_gb = functools.cache(functools.partial(_download_from_others, name))
    staging = (pricing.staging_usd(job, usd_gb) or 0) * job.spec.nodes
    allowed = [
        offer.model_copy(
            update={
                "staging_usd": offer.staging_usd + staging,
                "ingress_usd_gb": offer.ingress_usd_gb + usd_gb(job.storage),
                "on_demand_usd": offer.on_demand_usd or _on_demand(offer),
            }
        )
        for offer in allowed
    ]
    if budget := limits.budget:
        allowed = [offer for offer in allowed if seconds_within(offer.budgeted, limits.duration, budget)]
    if not allowed:
        key = trial.limit_key(job.spec, "budget")
        raise NoOfferError(f"{key} does not pay for the shortest run on {name}", "Raise it.")
    near_store = job.storage.region if job.offline else provider.storage().region_of(job.storage)
    return sorted(allowed, key=lambda offer: offer.region != near_store)  # for offers that cost the same


def _download_from_others(name: str, bucket: Location) -> Decimal:
    """What another provider charges for each GB out of its bucket. An offer has its own provider's price."""
    others = (other for other in registry.NAMES if other != name and bucket.scheme != "file")
    return sum((registry.provider(other).storage().download_usd_gb(bucket) for other in others), Decimal(0))


def _on_demand(offer: Offer) -> Decimal | None:
    """What a spot offer's machine would cost an hour on demand."""
    if offer.market == "on-demand" or not offer.gpu:
        return None
    for row in catalog.listings(offer.provider):
        same = (row.instance_type, row.gpu_count, row.market) == (
            offer.instance_type,
            offer.gpu_count,
            "on-demand",
        )
        if same and row.region in ("", offer.region):
            return offer.hourly_usd - offer.rates["compute"] + row.usd_hour * offer.nodes
    return None
