"""The Pulumi component. Each provider's package has a subclass of it, under the same name."""

import copy
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar, Literal, Required, TypedDict

import pulumi

from dayfly.components import preview_total
from dayfly.components.deferred import copied, later
from dayfly.errors import DayflyError, UsageError, suggest
from dayfly.market.offer import Market
from dayfly.spec.policy import PolicySource
from dayfly.stacks.standalone import inputs
from dayfly.stacks.standalone.inputs import MachineInputs
from dayfly.stacks.standalone.resources import Ready, ReadyProvider
from dayfly.stacks.standalone.update import Declared, MachineUpdate


class TrainingMachineArgs(TypedDict, total=False):
    """Written as in a job spec. Only `script`, `tags` and `options` may be unknown in a preview."""

    script: Required[pulumi.Input[str] | Sequence[pulumi.Input[str]]]
    """Text or a list of lines. Without a shebang it is bash that stops at the first error."""
    duration: Required[pulumi.Input[str]]
    """Like `2h`. The machine then ends itself, whatever its script does."""
    gpu: pulumi.Input[str] | Sequence[pulumi.Input[str]]
    """`H100`, `H100:8`, `24GB+` or a list of choices. Required on a cloud."""
    disk: pulumi.Input[str]
    """The size of the OS volume, like `200GB`."""
    regions: pulumi.Input[str] | Sequence[pulumi.Input[str]]
    market: Market | Literal["spot-or-on-demand"]
    max_price: pulumi.Input[float | Decimal | str]
    """The most USD an hour for compute, volume and address."""
    queue: pulumi.Input[str]
    """How long to wait in Flex-start's queue."""
    tags: pulumi.Input[Mapping[str, pulumi.Input[str]]]
    options: Mapping[str, Any]
    """What a job has under `options.PROVIDER`."""
    allow_unattended: bool
    """Permits a machine that cannot end its own bill."""
    policy: PolicySource
    """A file that takes the place of the dayfly-policy.yaml files around the program."""


class TrainingMachine(pulumi.ComponentResource):
    """A machine that runs a script once, and ends its own bill when the script ends or at its deadline."""

    _cloud: ClassVar[str]

    id: pulumi.Output[str]
    """The provider's id of the instance."""
    address: pulumi.Output[str | None]
    """None for a container, which has no open port, and for a VM that ended before it was asked."""
    price: pulumi.Output[float]
    """USD an hour for compute, volume and address. It is known in a preview."""
    worst_case: pulumi.Output[float | None]
    """USD for the whole `duration`, or None if the machine cannot end its own bill."""

    def __init__(
        self, name: str, args: TrainingMachineArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        opts, provider = opts or pulumi.ResourceOptions(), self._cloud

        def refused(error: DayflyError) -> pulumi.RunError:
            return pulumi.RunError(f"the machine `{name}`: {inputs.reworded(error, provider)}")

        try:
            inputs.check(provider, args)
            _check_ignored(opts.ignore_changes or ())
        except DayflyError as error:
            raise refused(error) from None
        own = copy.copy(opts)
        own.ignore_changes = None  # they name arguments, which are no properties of the component
        super().__init__(f"dayfly:{provider}:TrainingMachine", name, None, own)
        counted, args = preview_total.counted(), copied(args)

        async def declare() -> Declared:
            await self.urn.future()  # which comes after `depends_on`
            try:
                known = await MachineInputs.resolve(provider, args, self)
                return await MachineUpdate(self, name, provider, known, opts).declare(counted)
            except DayflyError as error:
                raise refused(error) from None

        declared = later(declare())
        instance_id: pulumi.Output[str] = declared.apply(lambda known: known.instance_id)
        props = {"instance_id": instance_id}
        ready = Ready(ReadyProvider(), name, props, pulumi.ResourceOptions(parent=self))
        self.id = ready.urn.apply(lambda _: instance_id)
        address: pulumi.Output[str] = declared.apply(lambda known: known.address)
        self.address = pulumi.Output.all(self.id, address).apply(lambda known: known[1] or None)
        self.price = declared.apply(lambda known: float(known.cost.hourly_usd))
        worst_case = declared.apply(lambda known: known.cost.worst_case_usd)
        self.worst_case = worst_case.apply(lambda usd: None if usd == "unbounded" else float(usd))
        self.register_outputs({"address": self.address, "price": self.price})


def _check_ignored(keys: Sequence[str]) -> None:
    for key in keys:
        if key not in inputs.COMPARED:
            raise UsageError(f"`ignore_changes` cannot name `{key}`", suggest(key, inputs.COMPARED))
