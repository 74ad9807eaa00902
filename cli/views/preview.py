"""One job's preview as rows and as JSON, even if part of it is unknown."""

from collections.abc import Sequence
from dataclasses import replace

from dayfly.cli.views.command import command_rows
from dayfly.cli.views.plan import credentials, job_text, plan_document, plan_rows, plan_text, stall_row
from dayfly.market.cost import HOUR, format_usd, usd
from dayfly.plan.policy import PolicyError
from dayfly.spec import trial
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy
from dayfly.spec.units import format_duration
from dayfly.stacks import hooks
from dayfly.stacks.commands.preview import price
from dayfly.stacks.commands.preview.price import Priced
from dayfly.stacks.prepare.plan import make_plan


def preview_job(job: Job, storage: str | None, offline: bool) -> tuple[dict[str, object], str]:
    command = {} if job.source else {"setup": job.spec.setup, "run": job.spec.run}
    if not offline:
        plan = make_plan(job, storage)
        return plan_document(plan) | command, plan_text(plan)
    priced = price.priced(job, storage, offline)
    if priced.breaches:
        raise PolicyError(priced.breaches, job.document.name)
    found = rows(priced) if job.source else [*command_rows(job.spec), *rows(priced)]
    if job.policies:
        found.append(("policy", policy_verdict(job.policies, priced)))
    found += [("not known", text) for text in priced.unknown]
    return _document(priced) | command, job_text(job.spec, found)


def rows(priced: Priced) -> list[tuple[str, str]]:
    spec, terms = priced.spec, priced.terms
    if priced.plan:
        found = plan_rows(priced.plan, terms)
    else:
        found = [
            *trial.described(spec),
            ("offer", requested_offer(spec)),
            ("worst case", _ceiling(spec)),
            stall_row(spec),
            ("bill ends", terms.ends_bill),
            ("credentials", "; ".join(credentials(spec, terms))),
            *hooks.described(spec),
            ("storage", spec.storage.url if spec.storage else ""),
            *(("note", note) for note in terms.notes),
        ]
    return [row for row in found if not (priced.storage_is_assumed and row[0] == "storage")]


def fallback_terms(priced: Priced) -> list[tuple[str, str]]:
    """The terms of the fallback providers, since a reviewer who approves the job approves those too."""
    if not (plan := priced.plan):
        return []
    found = []
    for name, offer in plan.first_offers.items():
        if name != plan.offers[0].provider:
            terms = replace(plan, offers=(offer,)).terms
            held = "; ".join(credentials(plan.spec, terms)) or "none"
            found += [(f"bill ends on {name}", terms.ends_bill), (f"credentials on {name}", held)]
    return found


def requested_offer(spec: JobSpec) -> str:
    return f"{' or '.join(spec.gpu)} on {' or '.join(spec.provider)}, {spec.market}"


def policy_verdict(policies: Sequence[Policy], priced: Priced) -> str:
    later = ", ".join(f"`{rule}`" for rule in priced.unchecked)
    files = ", ".join(policy.file for policy in policies)
    return f"within {files}; only a launch can check {later} in full" if later else f"within {files}"


def _ceiling(spec: JobSpec) -> str:
    limits = spec.limits
    if limits.budget:
        return f"unknown, and at most ${format_usd(limits.budget, 'up')} by the job's limits"
    if limits.price:
        most = format_usd(usd(limits.price * limits.duration / HOUR), "up")
        return f"unknown, and at most ${most} by the job's limits, plus an allowance for traffic"
    return f"unknown: {format_duration(limits.duration)} at any price, with no limits.budget or limits.price"


def _document(priced: Priced) -> dict[str, object]:
    spec, terms = priced.spec, priced.terms
    if priced.plan:
        known = plan_document(priced.plan)
    else:
        known = {
            "name": spec.name,
            "trial": spec.trial.enabled,
            "storage": spec.storage and spec.storage.url,
            **dict.fromkeys(("offer", "estimate", "resources", "cost", "upload", "inputs")),
            "fallbacks": [],
            "ends_bill": terms.ends_bill,
            "credentials": credentials(spec, terms),
            "notes": terms.notes,
        }
    if priced.storage_is_assumed:
        known["storage"] = None
    return known | {"unknown": priced.unknown, "unchecked_rules": priced.unchecked}
