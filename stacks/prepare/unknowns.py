"""What a preview assumes when it cannot see a job's store, inputs or credentials."""

from collections.abc import Callable
from dataclasses import replace

from dayfly.components import registry
from dayfly.record import bundle, inputs
from dayfly.record.formats import Input
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.policy import Rules
from dayfly.stacks.prepare.providers import provider_names
from dayfly.stacks.prepare.upload import Contents

_SOME_BUCKET = "your-bucket"


def assumed_storage(job: Job) -> Location | None:
    """A bucket that the job's machines could reach, if they need one."""
    traits = [registry.provider(name).traits for name in provider_names(job.spec)]
    schemes = {one.bucket_scheme for one in traits if one.remote}
    if not schemes:
        return None
    shared = (at for at in job.spec.inputs.values() if at.is_bucket and not at.credentials)
    like = next(shared, None) or Location(url=f"{max(schemes)}://{_SOME_BUCKET}")
    key = "your-key" if any(one.rules.require_customer_key for one in job.policies) else None
    return Location(url=f"{like.scheme}://{_SOME_BUCKET}", endpoint=like.endpoint, kms_key=key)


def for_offline(job: Job, assumed: Location | None) -> Job:
    """A fork's runner has no machine credentials, which must not count as a breach."""
    spec = job.spec.model_copy(update={"storage": assumed}) if assumed else job.spec
    return replace(without_rule(job, "require_self_teardown"), spec=spec)


def without_rule(job: Job, rule: str) -> Job:
    lenient = {rule: Rules.model_fields[rule].default}
    policies = (
        one.model_copy(update={"rules": one.rules.model_copy(update=lenient)}) for one in job.policies
    )
    return replace(job, policies=tuple(policies))


class KnownContents(Contents):
    """Treats an input that cannot be listed as empty."""

    def __init__(
        self, spec: JobSpec, is_listed: Callable[[Location], bool], has_workdir: bool = True
    ) -> None:
        listed = {name: source for name, source in spec.inputs.items() if is_listed(source)}
        if has_workdir:
            super().__init__(spec.model_copy(update={"inputs": listed}))
        else:
            self.workdir = bundle.Bundle({}, 0, is_listed=False)
            self.inputs = tuple(inputs.list_files(name, source) for name, source in listed.items())
        self.unlisted = [name for name in spec.inputs if name not in listed]
        found = {item.name: item for item in self.inputs}
        self.spec = spec
        self.inputs = tuple(
            found.get(name) or Input(name=name, source=source, single=False, files=())
            for name, source in spec.inputs.items()
        )
