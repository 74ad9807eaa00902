"""Step 2 of a plan: fills in the job's storage and inputs, so that any computer can use the spec."""

from typing import Any

from dayfly.components import registry
from dayfly.components.vm import SshOptions
from dayfly.market import catalog
from dayfly.record import run_inputs, stores
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec, Location
from dayfly.stacks.prepare.providers import ANY, provider_names


def chosen_storage(job: Job, flag: str | None) -> Location | None:
    """The one that the user chose: by the flag, in the spec, in DAYFLY_STORAGE or with `dayfly setup`."""
    if flag or not job.spec.storage:
        chosen = stores.configured(flag) or stores.saved_default()
        return chosen and _with_login(job.spec, chosen)
    return _with_login(job.spec, job.spec.storage)


def reachable_storage(job: Job, flag: str | None) -> Location:
    """The chosen storage or the default folder, which all of the job's providers must be able to reach."""
    chosen = chosen_storage(job, flag)
    storage = chosen or stores.local_default()
    for name in provider_names(job.spec):
        if storage.scheme == "file" and registry.provider(name).traits.remote:
            what, hint = f"a machine on {name} cannot reach a folder here", bucket_advice(name)
            if job.spec.provider == ANY:  # the user may have no account there
                what = "a rented machine cannot reach a folder here"
                hint = "Set `storage` to a bucket, or make one with `dayfly setup PROVIDER`."
            if not chosen:
                what = f"none is set, and {what}"
                hint += " `dayfly preview --offline` prices the job without one."
            raise job.document.error(("storage",), what, hint)
    return storage


def bucket_advice(provider: str) -> str:
    if registry.provider(provider).storage().makes_buckets:
        return f"Set `storage` to a bucket, or make one with `dayfly setup {provider}`."
    return "Set `storage`, or DAYFLY_STORAGE, to a bucket of any S3 service."


def completed_spec(spec: JobSpec, storage: Location, offline: bool) -> JobSpec:
    """The spec that the run's record will hold."""
    inputs = {name: stores.resolve(source, storage, offline) for name, source in spec.inputs.items()}
    inputs = {name: _with_login(spec, source) for name, source in inputs.items()}
    if not offline:
        runs = {name: source for name, source in inputs.items() if source.scheme == "run"}
        inputs |= {name: run_inputs.pinned(name, source, storage) for name, source in runs.items()}
    changes = {"storage": storage, "inputs": inputs, "options": _options(spec), "regions": _regions(spec)}
    return spec.model_copy(update=changes)


def _with_login(spec: JobSpec, bucket: Location) -> Location:
    for name in spec.options.keys() & {*registry.NAMES}:
        bucket = registry.provider(name).storage().with_login(bucket, spec.options[name])
    return bucket


def _regions(spec: JobSpec) -> tuple[str, ...]:
    """In the letter case that their providers use."""
    listed = (
        (row for name in provider_names(spec) for row in catalog.readable_listings(name))
        if spec.regions
        else ()
    )
    spelt = {row.region.lower(): row.region for row in listed}
    return tuple(spelt.get(region.lower(), region) for region in spec.regions)


def _options(spec: JobSpec) -> dict[str, dict[str, Any]]:
    """With an ssh key's path replaced by its text."""
    options = dict(spec.options)
    for name, given in spec.options.items():
        checked = registry.provider(name).options.model_validate(given)
        if isinstance(checked, SshOptions) and checked.ssh_public_key:
            options[name] = given | {"ssh_public_key": checked.ssh_public_key}
    return options
