"""The Pulumi component for a program of the user's own."""

import copy
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime.settings import get_root_resource

from dayfly.components import preview_total
from dayfly.components.deferred import copied, detached, is_mocked, later, require_plain
from dayfly.components.machine import plain_errors
from dayfly.errors import UsageError
from dayfly.record import exports, run_ids
from dayfly.record.formats import Owner
from dayfly.record.run_record import RunRecord
from dayfly.spec.load import JobSource
from dayfly.spec.policy import PolicySource
from dayfly.stacks import changes
from dayfly.stacks.job_args import JobArgs
from dayfly.stacks.job_inputs import JobInputs
from dayfly.stacks.job_plan import JobSettings
from dayfly.stacks.job_update import Finished, JobUpdate, price_of
from dayfly.stacks.results import Export, Result
from dayfly.stacks.run_children import COMPONENT

_RUN_NAMES: weakref.WeakKeyDictionary[pulumi.Resource, set[str]] = weakref.WeakKeyDictionary()  # by program


class TrainingJob(pulumi.ComponentResource):
    """One training job. `pulumi up` runs it once; `pulumi destroy` saves what it can and removes it.

    `job` is a spec file or a dict, and `overrides` has dotted keys, like `{"limits.budget": 5}`. Their
    values may be Outputs. `secrets` has variables for the job, by name. The run id is `run_name`, by default
    `<stack>-<name>`. With `wait`, the update lasts until the job ends, and with `require_success` it then
    fails if the job has. `policy` is a file that takes the place of the dayfly-policy.yaml files around the
    job. A machine that cannot end its own bill is started only with `allow_unattended`.
    """

    receipt: pulumi.Output[dict[str, Any]]
    run_id: pulumi.Output[str]
    status: pulumi.Output[str]
    cost: pulumi.Output[dict[str, Any]]
    artifacts: pulumi.Output[list[dict[str, Any]]]
    price: pulumi.Output[dict[str, str]]
    """`hourly_usd` and `worst_case_usd`, as planned. Unlike the other outputs, it is known in a preview."""

    def __init__(
        self,
        name: str,
        job: JobArgs | JobSource,
        *,
        overrides: Mapping[str, object] | None = None,
        secrets: pulumi.Input[Mapping[str, pulumi.Input[str]]] | None = None,
        run_name: str | None = None,
        wait: bool = True,
        require_success: bool = False,
        allow_unattended: bool = False,
        policy: PolicySource | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        opts = copy.copy(opts or pulumi.ResourceOptions())
        arguments = copied((job, overrides or {}, secrets or {}))
        # They name keys of the job, which are no properties of the component.
        ignored, opts.ignore_changes = list(opts.ignore_changes or ()), None
        with plain_errors():
            JobInputs.check(*arguments)
            changes.check_ignored(ignored)
            flags = {"wait": wait, "require_success": require_success, "allow_unattended": allow_unattended}
            for key, value in (flags | {"run_name": run_name, "policy": policy}).items():
                if isinstance(value, pulumi.Output):
                    raise UsageError(f"`{key}` takes no Output", "Give a plain value.")
            if require_success and not wait:
                raise UsageError("`require_success` has to wait for the job", "Remove `wait=False`.")
            stack = pulumi.get_stack()
            owner = Owner(
                project=pulumi.get_project(), stack=stack, name=_claim(run_name or f"{stack}-{name}")
            )
        super().__init__(COMPONENT, name, None, opts)
        settings = JobSettings(
            owner, bool(run_name), Path.cwd(), policy, wait, require_success, allow_unattended, ignored, opts
        )
        self._update = update = JobUpdate(self, name, settings)
        self._exports: dict[str, Export] = {}

        declared = later(update.declare(arguments, preview_total.counted()))
        finished: pulumi.Output[Finished] = declared.apply(lambda children: later(update.finish(children)))
        # The other children wait for the Outputs in the job. This one is what `depends_on` finds.
        self._result = Result(name, finished.apply(lambda known: (known.record, known.receipt)), self)
        self._finished: pulumi.Output[Finished] = self._result.urn.apply(lambda _: detached(finished))
        self.price = detached(declared).apply(lambda children: price_of(children.record.run))
        self.receipt = self._finished.apply(lambda known: known.receipt.model_dump(mode="json"))
        self.run_id, self.status = self.receipt["run_id"], self.receipt["status"]
        self.cost, self.artifacts = self.receipt["cost"], self.receipt["artifacts"]
        self.register_outputs({"status": self.status})

    def artifact(self, path: str) -> pulumi.Output[str]:
        """The URL of a file or folder that the job made, by its path on the receipt."""
        with plain_errors():
            require_plain(path, ("artifact",))
            if not self._update.settings.wait:
                raise UsageError("`artifact` has to wait for the job", "Remove `wait=False`.")
        both = pulumi.Output.all(self._finished, path)
        return both.apply(lambda known: self._url_of(known[0].record, str(known[1])))

    def _url_of(self, record: RunRecord, path: str) -> pulumi.Input[str]:
        if is_mocked():
            return f"{record.url}/{exports.EXPORTS}/{path.strip('/')}"
        with plain_errors():
            try:
                found = exports.locate(record, path)
            except UsageError as error:
                return self._update.fail(error)
        if not found.needs_export:
            return found.url
        if found.url not in self._exports:
            opts = pulumi.ResourceOptions(parent=self, depends_on=[self._result], protect=False)
            self._exports[found.url] = Export(record, path, opts)
        return self._exports[found.url].id.apply(lambda _: found.url)


def _claim(run_name: str) -> str:
    """Jobs under different parents may have one name in Pulumi, but each needs a run of its own."""
    root = get_root_resource()
    # The tests of one module share a root, and may each declare the same job.
    taken = _RUN_NAMES.setdefault(root, set()) if root and not is_mocked() else set()
    if run_name in taken:
        raise UsageError(
            f"two jobs would both be the run `{run_name}`", "Give one another name or `run_name`."
        )
    taken.add(run_name)
    return run_ids.check_name(run_name)
