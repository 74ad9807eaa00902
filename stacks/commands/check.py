"""`dayfly check`: everything that can be tested before any money is spent."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dayfly.components import registry
from dayfly.components.model import Finding, JobRequest
from dayfly.errors import DayflyError, UsageError
from dayfly.market import freshness
from dayfly.market.cost import format_usd
from dayfly.market.offer import Offer
from dayfly.notify import address
from dayfly.plan.policy import PolicyError
from dayfly.record import job_secrets, stores
from dayfly.record.store import Store
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec, Location
from dayfly.stacks.engine import install
from dayfly.stacks.prepare.inputs import bucket_advice
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.prepare.providers import job_request, provider_names, require_bounded
from dayfly.stacks.prepare.validate import validate_job


def check_job(job: Job, storage_flag: str | None) -> list[Finding]:
    validate_job(job)
    findings = [_check_engine()]
    if names := job.spec.secrets:
        found = _finding_of("secrets", lambda: f"{', '.join(job_secrets.from_environment(names))} set")
        findings.append(found)
    if job.spec.notify:
        findings.append(_finding_of("notify", lambda: _check_webhook(job.spec)))
    try:
        plan = make_plan(job, storage_flag)
    except PolicyError:
        raise
    except DayflyError as error:
        findings.append(Finding("plan", False, error.what, error.hint))
        return findings + [one for name in provider_names(job.spec) for one in _check_provider(name)]
    if plan.policies:
        findings.append(Finding("policy", True, f"within {', '.join(one.file for one in plan.policies)}"))
    findings.append(_finding_of("storage", lambda: _round_trip(plan.storage)))
    stale = freshness.flag(plan.offers[0].price_date) if plan.offers[0].gpu else None
    hourly = format_usd(plan.cost.hourly_usd)
    price = "; ".join(filter(None, [f"${hourly} an hour for {plan.offers[0]}", stale]))
    findings.append(Finding("price", True, price))
    for name, offer in plan.first_offers.items():
        findings += _check_provider(name, job_request(plan.spec, name, plan.contents.inputs), offer)
        try:
            require_bounded(offer, allow_unattended=False)
        except UsageError as error:
            findings.append(Finding.failed(f"{name} bill", error))
    return findings


def check_accounts(providers: Sequence[str], storage_flag: str | None) -> list[Finding]:
    """If no provider is named, one that is not set up does not fail the check, since nobody uses all."""
    findings = [_check_engine()]
    remote = [name for name in providers if registry.provider(name).traits.remote]
    if storage := stores.configured(storage_flag) or stores.saved_default():
        findings.append(_finding_of("storage", lambda: _round_trip(stores.resolve(storage))))
    elif remote:
        findings.append(Finding("storage", None, "there is no default bucket", bucket_advice(remote[0])))
    if providers:
        return findings + [one for name in dict.fromkeys(providers) for one in _check_provider(name)]
    for name in registry.NAMES:
        found = _check_provider(name)
        traits = registry.provider(name).traits
        has_no_account = traits.remote and not traits.sells_gpus  # only a job can show that it is in use
        is_set_up = any(one.ok for one in found) and not has_no_account
        findings += found if is_set_up else [replace(one, ok=one.ok or None) for one in found]
    return findings


def _check_provider(
    name: str, request: JobRequest[Any] | None = None, offer: Offer | None = None
) -> list[Finding]:
    try:
        findings = registry.launchable(name).check(request, offer)
    except DayflyError as error:
        findings = [Finding("access", False, error.what, error.hint)]
    return [replace(finding, topic=f"{name} {finding.topic}") for finding in findings]


def _check_engine() -> Finding:
    if binary := install.find():
        return Finding("pulumi", True, str(binary))
    remedy = "The first run installs it, and so does `dayfly engine`."
    return Finding("pulumi", None, "not installed yet", remedy)


def _check_webhook(spec: JobSpec) -> str:
    address.require(spec)
    return f"{spec.notify} holds an address; nothing was posted"


def _round_trip(location: Location) -> str:
    store, key = Store(location), f"checks/{uuid.uuid4().hex}"
    store.claim(key, b"dayfly")
    try:
        if store.get(key) != b"dayfly" or key not in (meta["path"] for meta in store.objects("checks")):
            raise DayflyError(f"{location.url} did not give back what was written")
    finally:
        store.delete(key)
    return f"{location.url} can be written, read, listed and deleted from"


def _finding_of(topic: str, action: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, True, action())
    except DayflyError as error:
        return Finding(topic, False, error.what, error.hint)
