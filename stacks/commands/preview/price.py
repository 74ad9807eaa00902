"""Prices a job from what this computer knows, and lists what remains unknown."""

import functools
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from dayfly.components import registry
from dayfly.components.model import Terms
from dayfly.errors import UnpricedError
from dayfly.market.offer import Offer
from dayfly.plan.policy import Breach
from dayfly.spec import env_file
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec, Location
from dayfly.stacks.prepare.inputs import chosen_storage
from dayfly.stacks.prepare.plan import Plan, review_plan
from dayfly.stacks.prepare.providers import ANY, PROVIDER_ERRORS, job_request, provider_names
from dayfly.stacks.prepare.unknowns import KnownContents, assumed_storage, for_offline
from dayfly.stacks.prepare.validate import validate_job

_CATALOG = "today's prices and stock, so the catalog's prices are shown"


@dataclass(frozen=True)
class Priced:
    spec: JobSpec
    plan: Plan | None  # None if only the provider knows the price
    terms: Terms
    breaches: tuple[Breach, ...]
    unchecked: tuple[str, ...]  # the rules that only a launch can judge in full
    unknown: tuple[str, ...]
    storage_is_assumed: bool


def priced(job: Job, storage: str | None, offline: bool, is_base: bool = False) -> Priced:
    """Returns policy breaches, and raises PolicyError only if the job also has no offer.

    With `is_base`, the job comes from an older commit, so its files need not exist.
    """
    validate_job(job, dataset=not is_base)
    rules = {rule for one in job.policies for rule, value in one.rules if value}
    assumed = assumed_storage(job) if offline and not chosen_storage(job, storage) else None
    job = for_offline(job, assumed) if offline else job

    def is_listed(source: Location) -> bool:
        if source.scheme == "file":
            return Path(source.url).exists()
        keys = source.credentials.variables if source.credentials else ()
        return not offline and all(map(env_file.environment().get, keys))

    contents_of = functools.partial(KnownContents, is_listed=is_listed, has_workdir=not is_base)
    unknown = [
        f"the size of the input `{name}`, which may add to the disk and the traffic"
        for name, source in job.spec.inputs.items()
        if not is_listed(source)
    ]
    unchecked: set[str] = set()
    if assumed:
        unknown.append("the storage: none is set here, so a bucket is assumed, and traffic may differ")
        unchecked |= {"regions", "require_customer_key"}
    try:
        plan = review_plan(job, storage, contents_of=contents_of, offline=offline)
    except UnpricedError as error:
        spec = job.spec.model_copy(update={"storage": chosen_storage(job, storage)})
        unchecked |= {"gpus", "max_price", "max_budget", "regions", "require_self_teardown"}
        unknown.insert(0, f"the price: {error.what}")
        left = tuple(sorted(unchecked & rules))
        return Priced(spec, None, _terms(spec, error.provider), (), left, tuple(unknown), bool(assumed))
    if plan.recipe.hub_may_know and plan.offers[0].gpu and not (job.spec.recipe and job.spec.recipe.vram):
        risk = "a launch may take a more expensive one, or refuse the job"
        unknown.append(f"whether the recipe fits this GPU: {risk}")
        unchecked |= {"gpus", "max_price", "max_budget"}
    terms = plan.terms
    if offline:
        unknown[:0] = _unpriced_providers(plan)
        if any(offer.gpu for offer in plan.offers):
            unknown.insert(0, _CATALOG)
        if job.spec.provider == ANY:
            unknown.append("which providers have credentials: `any` is priced over all of them")
        if plan.storage.scheme != "file" and not plan.storage.region:
            terms = replace(plan, offers=(_beside_store(plan.offers[0]),)).terms
            if not assumed:
                unknown.append("the region of the storage, so traffic may differ; `storage.region` says it")
                unchecked.add("regions")
        if not all(offer.ends_itself for offer in plan.offers):
            unknown.append("whether the launch has the credential with which the machine ends its own bill")
            unchecked.add("require_self_teardown")
    left = tuple(sorted(unchecked & rules))
    return Priced(plan.spec, plan, terms, plan.breaches, left, tuple(unknown), bool(assumed))


def _terms(spec: JobSpec, name: str) -> Terms:
    """If only the GPU is unknown, the terms of any machine in the catalog will do."""
    provider, loose = registry.provider(name), spec.model_copy(update={"gpu": ("1GB+",), "regions": ()})
    request = job_request(loose, name, offline=True)
    try:
        return provider.terms(request, _beside_store(provider.offers(request)[0]))
    except PROVIDER_ERRORS:
        return provider.unpriced_terms(request)


def _beside_store(offer: Offer) -> Offer:
    """The store's region is unknown, so no note may claim that the machine is in another."""
    return offer.model_copy(update={"egress_usd_gb": Decimal(0)})


def _unpriced_providers(plan: Plan) -> list[str]:
    found = []
    for name in provider_names(plan.spec):
        is_enabled = all(name in (one.rules.providers or [name]) for one in plan.policies)
        try:
            if is_enabled and name not in plan.found:
                registry.provider(name).offers(job_request(plan.spec, name, offline=True))
        except UnpricedError as error:
            found.append(f"the price on {name}, which the figures leave out: {error.what}")
        except PROVIDER_ERRORS:
            pass  # the plan's notes say why
    return found
