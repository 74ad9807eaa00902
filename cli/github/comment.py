"""Builds the pull request comment. Secrets are scrubbed here, before any text is truncated."""

import functools
import re
import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dayfly.cli.options import flags, load_job
from dayfly.cli.terminal import printable, say
from dayfly.cli.views import preview, show
from dayfly.errors import DayflyError
from dayfly.plan.policy import Breach, PolicyError
from dayfly.report.comment import render, spec_diff
from dayfly.report.comment.render import NOTHING, Entry, Figures
from dayfly.report.scrub import Scrubber
from dayfly.spec import env_file
from dayfly.spec.model import Hooks
from dayfly.stacks import hooks
from dayfly.stacks.commands.preview.diff import Review, Reviewer, Side
from dayfly.stacks.commands.preview.git import Base, Repository

_OFFLINE = "Priced offline, from the catalog. The engine was not asked, so there is no list of resources."


def build(
    jobs: Sequence[str],
    left_out: Sequence[str],
    ref: str | None,
    overrides: dict[str, object],
    storage: str | None,
    offline: bool,
) -> tuple[str, list[DayflyError]]:
    """Returns the comment, and the problems that should fail the check."""
    repository, base, remarks = Repository(), None, [_OFFLINE] if offline else []
    problems: list[DayflyError] = []
    if ref is not None:
        try:
            base = repository.base(ref)
            remarks.insert(0, f"Changes are from {_named(base)}.")
        except DayflyError as error:
            problems.append(error)
            remarks.insert(0, f"Nothing is compared with the base: {error.what}. {error.hint or ''}")
    if left_out:
        names = ", ".join(f"`{name}`" for name in left_out)
        remarks.append(f"Skipped as not valid (`dayfly validate` says why): {names}.")
    load = functools.partial(load_job, overrides=overrides)
    reviewer = Reviewer(repository, base, load, overrides, flags.policy, storage, offline, show.Notes())
    distinct = {repository.relative(Path(job)) or job: job for job in jobs}
    reviews = [reviewer.review(job) for job in distinct.values()]
    specs = [side.written for one in reviews for side in (one.now, one.before) if side and side.written]
    declared = {name for spec in specs for name in (*spec.secrets, *spec.agent_variables)}
    typed = {f"{at} {name}": value for at, spec in enumerate(specs) for name, value in spec.env.items()}
    scrubber = Scrubber(typed | env_file.environment(), declared, repository.root)
    for review in reviews:
        side = review.now or Side()
        if side.problem:
            problems.append(side.problem)
        if side.priced and side.priced.breaches:
            problems.append(PolicyError(side.priced.breaches, review.name))
    for problem in problems:
        message = "".join(traceback.format_exception(problem)) if flags.debug else f"error: {problem}"
        say(printable(scrubber.secrets(message)), err=True)
    entries = [_scrubbed(_entry(review, base is not None, scrubber), scrubber) for review in reviews]
    return render.render(entries, [*map(scrubber.text, remarks)]), problems


def _named(base: Base) -> str:
    """A whole hash would be masked, since some API keys look the same."""
    ref, commit = re.sub(r"^([0-9a-f]{12})[0-9a-f]{20,}", r"\1", base.ref), base.commit[:12]
    return f"`{commit}`" if ref == commit else f"`{ref}`, at `{commit}`"


def _entry(review: Review, has_base: bool, scrubber: Scrubber) -> Entry:
    now, before = review.now, review.before
    old = before.written if before else None
    entry = Entry(review.name, before=_figures(before) if has_base else None)
    if before and before.problem:
        lacking = "price" if not before.priced else "list of resources"
        entry.unknown = [f"the {lacking} at the base: {before.problem.what}"]
    if now is None:
        entry.state, entry.now = "deleted", NOTHING
        entry.changes = spec_diff.lines(old, None, scrubber.secrets)
        return entry
    entry.now, entry.resources = _figures(now), now.resources
    if has_base:
        entry.state = "changed" if before else "new"
        if old and old == now.written:
            entry.state = "unchanged"
        if now.written and (old or not before):
            entry.changes = spec_diff.lines(old, now.written, scrubber.secrets)
        entry.resources_before = before.resources if before else Counter()
    if entry.resources_before is None:
        entry.resources_before = now.resources
    _add_verdict(entry, now)
    if not (priced := now.priced):
        return entry
    masked = {name: scrubber.secrets(script) for name, script in hooks.scripts(priced.spec).items()}
    # `described` truncates the scripts, and half of a secret could no longer be recognised.
    of_hooks = dict(hooks.described(priced.spec.model_copy(update={"hooks": Hooks(**masked)})))
    rows = [(label, of_hooks.get(label, text)) for label, text in preview.rows(priced)]
    entry.offer = str(priced.plan.offers[0]) if priced.plan else preview.requested_offer(priced.spec)
    entry.facts = [row for row in rows if row[0] != "note"] + preview.fallback_terms(priced)
    entry.notes = [text for label, text in rows if label == "note"]
    entry.unknown = [*priced.unknown, *entry.unknown]
    return entry


def _figures(side: Side | None) -> Figures:
    if side is None:
        return NOTHING
    plan = side.priced and side.priced.plan
    return Figures(plan.cost.hourly_usd, plan.cost.worst_case_usd) if plan else Figures()


def _add_verdict(entry: Entry, side: Side) -> None:
    problem, priced = side.problem, side.priced
    breaches: Sequence[Breach] = priced.breaches if priced else ()
    if isinstance(problem, PolicyError):
        breaches, problem = problem.breaches, None
    entry.problems = [f"{breach}. {breach.hint}" for breach in breaches]
    if breaches:
        rules = ", ".join(dict.fromkeys(f"`{breach.rule}`" for breach in breaches))
        entry.verdict, entry.policy = "breaches the policy", f"breached: {rules}"
    elif priced and side.policies:
        entry.verdict = "passes so far" if priced.unchecked else "passes the policy"
        entry.policy = preview.policy_verdict(side.policies, priced)
    elif priced:
        entry.verdict, entry.policy = "no policy", "there is none"
    if problem is None:
        return
    where = f"{problem.where}: " if problem.where else ""
    message = f"{where}{problem.what.rstrip('.')}. {problem.hint or ''}"
    verdict = "engine failed" if priced else {2: "invalid", 3: "no offer"}.get(problem.exit_code, "failed")
    entry.verdict = entry.verdict if breaches else verdict
    message = f"the engine gave no list of resources: {message}" if priced else message
    entry.problems = [*entry.problems, message]


def _scrubbed(entry: Entry, scrubber: Scrubber) -> Entry:
    clean = scrubber.text
    return replace(
        entry,
        name=scrubber.known(entry.name),
        offer=clean(entry.offer),
        policy=clean(entry.policy),
        facts=[(label, clean(text)) for label, text in entry.facts],
        problems=[*map(clean, entry.problems)],
        unknown=[*map(clean, entry.unknown)],
        notes=[*map(clean, entry.notes)],
    )
