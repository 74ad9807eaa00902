"""Step 1 of a plan: all that can be checked of a spec without the network."""

from dayfly.components import registry
from dayfly.errors import suggest
from dayfly.spec import arguments, expansion
from dayfly.spec.load import Job
from dayfly.spec.validation_errors import validated
from dayfly.stacks.prepare.providers import ANY, provider_names


def validate_job(job: Job, dataset: bool = True) -> None:
    """Without `dataset`, a recipe's files are not read."""
    spec, document = job.spec, job.document
    if "any" in spec.provider and spec.provider != ANY:
        hint = "To choose the cheapest of some, list them and add `placement: cheapest`."
        raise document.error(("provider",), "`any` cannot be part of a list", hint)
    providers = provider_names(spec)
    if not providers:
        what = f"no provider runs an `image` on {spec.market}"
        raise document.error(("market",), what, "Remove one of them.")
    for name in providers:
        if name not in registry.NAMES:
            hint = suggest(name, (*registry.NAMES, *ANY))
            raise document.error(("provider",), f"`{name}` is not a provider", hint)
    for name in spec.options:
        if name not in registry.NAMES:
            hint = suggest(name, registry.NAMES)
            raise document.error(("options", name), f"`{name}` is not a provider", hint)
    for name in (*providers, *spec.options):
        validated(registry.provider(name).options, spec.options.get(name, {}), document, ("options", name))
    for name in providers:
        _require_abilities(job, name)
    arguments.check(spec, document)
    expansion.check(spec, document)
    if spec.recipe:
        from dayfly.stacks.prepare.recipe import checks

        checks.check_offline(job, files=dataset)


def _require_abilities(job: Job, name: str) -> None:
    spec, document, traits = job.spec, job.document, registry.provider(name).traits
    if not set(spec.markets) & set(traits.markets):
        hint = suggest(spec.market, traits.markets)
        raise document.error(("market",), f"{name} has no {spec.market} machines", hint)
    if spec.image and not traits.runs_images:
        raise document.error(("image",), f"{name} runs no containers", "Install with `setup` instead.")
    if spec.nodes > 1 and not traits.joins_nodes:
        able = [other for other in registry.NAMES if registry.provider(other).traits.joins_nodes]
        hint = f"Ask for more GPUs in one machine, like `gpu: H100:8`, or use {' or '.join(able)}."
        raise document.error(("nodes",), f"dayfly has no private network for several nodes on {name}", hint)
    if traits.sells_gpus and not spec.gpu:
        hint = "Add one, like `gpu: L4`, or set `provider: local` to run on this computer."
        raise document.error(("provider",), f"a job on {name} needs a `gpu`", hint)
