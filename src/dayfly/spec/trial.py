"""`--trial`: the same job with tight limits, to test it from launch to teardown for a few cents."""

from dayfly.market.cost import affordable_seconds
from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec
from dayfly.spec.units import format_duration

TAG = "trial"
MAX_ATTEMPTS = 2
_ENOUGH_SECONDS = 600  # to boot, install and start


def applied(spec: JobSpec) -> JobSpec:
    """The spec with the lower of the job's and the trial's limits. Applying it twice changes nothing."""
    trial, limits, recipe, estimate = spec.trial, spec.limits, spec.recipe, spec.estimate
    if not trial.enabled:
        return spec
    duration = min(limits.duration, trial.duration)
    budget = min(limits.budget or trial.budget, trial.budget)
    tighter = {"duration": duration, "budget": budget, "attempts": min(limits.attempts, MAX_ATTEMPTS)}
    expected = estimate.duration and min(estimate.duration, duration)
    changes: dict[str, object] = {
        "limits": limits.model_copy(update=tighter),
        "estimate": estimate.model_copy(update={"duration": expected}),
        "tags": spec.tags | {TAG: "true"},
    }
    if recipe:
        steps = min(recipe.max_steps or trial.max_steps, trial.max_steps)
        rows = min(recipe.max_rows or trial.max_rows, trial.max_rows)
        changes["recipe"] = recipe.model_copy(update={"max_steps": steps, "max_rows": rows})
    return spec.model_copy(update=changes)


def cutoff(spec: JobSpec) -> int | None:
    """How long a trial's script may run. A recipe gets fewer steps instead, and must finish them."""
    return spec.trial.cutoff if spec.trial.enabled and not spec.recipe else None


def variables(spec: JobSpec) -> dict[str, str]:
    trial = spec.trial
    bounds = {"DAYFLY_TRIAL_STEPS": str(trial.max_steps), "DAYFLY_TRIAL_ROWS": str(trial.max_rows)}
    return {"DAYFLY_TRIAL": "1", **bounds} if trial.enabled else {}


def limit_key(spec: JobSpec, name: str) -> str:
    """The spec key that the user must raise to get more `budget` or `duration`."""
    is_the_trials = spec.trial.enabled and getattr(spec.limits, name) == getattr(spec.trial, name)
    return f"{'trial' if is_the_trials else 'limits'}.{name}"


def notes(spec: JobSpec, offer: Offer) -> list[str]:
    trial = spec.trial
    paid_for = affordable_seconds(offer, trial.budget)
    if not (trial.enabled and offer.gpu) or paid_for is None or paid_for >= _ENOUGH_SECONDS:
        return []
    what, fewer = (f"these {spec.nodes} nodes", " or fewer nodes") if spec.nodes > 1 else ("this machine", "")
    return [
        f"the trial's ${trial.budget} buys {format_duration(paid_for)} of {what}, which may not see it "
        f"through boot and setup: take a smaller --gpu{fewer}, or raise `trial.budget`"
    ]


def described(spec: JobSpec) -> list[tuple[str, str]]:
    """The plan's row about the trial, or nothing if the job is not a trial."""
    if not spec.trial.enabled:
        return []
    if spec.recipe:
        return [("trial", f"{spec.recipe.max_steps} steps, on the first {spec.recipe.max_rows} rows")]
    seconds = format_duration(spec.trial.cutoff)
    rule = f"the job sees DAYFLY_TRIAL=1, and passes if it ends well or still runs after {seconds}"
    return [("trial", rule)]
