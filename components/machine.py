"""The Pulumi side of the provider contract."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any, ClassVar, Generic

import pulumi
from pulumi import dynamic

from dayfly.cloud_init.render import Boot, Guest, ScriptBoot, bootstrap
from dayfly.cloud_init.wrap import TooLargeError, container_variables
from dayfly.components import machine_keys, unknowns
from dayfly.components.model import JobRequest, Options
from dayfly.errors import DayflyError, EngineError, UsageError, write_code
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.spec.model import Location


@dataclass(frozen=True)
class MachineArgs(Generic[Options]):
    name: str
    """The request's name: unique, at most 30 of `[a-z0-9-]`, and starting with `dayfly-`."""
    job: JobRequest[Options]
    """Its `inputs` are not filled in here: `job.spec.inputs` has their addresses."""
    offer: Offer
    record: Location | None
    """The only place that the machine may write to. A `TrainingMachine` has none, and keeps no volume."""
    address: dict[str, str]
    """The record, for `record_at` in a dynamic provider. Empty if there is none."""
    request: pulumi.Output[AttemptRequest]
    tags: pulumi.Output[dict[str, str]]
    """The user's, and `dayfly-installation`, `-run`, `-attempt`, `-machine` and `-deadline` (epoch)."""
    boot: pulumi.Output[Boot | ScriptBoot]
    opts: pulumi.ResourceOptions
    label: str
    """Its readable name in Pulumi, like `dev-train-1`. Each child's name starts with it."""
    kept: AttemptRequest | None = None
    """For a recovery machine: the attempt whose kept volume it reads, and must never format or delete."""
    nodes: int = 1
    """How many machines the attempt has. `name`, `offer`, `request` and `tags` are this one's."""
    node: int = 0
    first: "Machine | None" = None
    """Node 0, for the other nodes. It is complete before any of them is created."""
    stand_ins: tuple[str, ...] = ()
    """Made-up values in these arguments. A preview shows a property that holds one as unknown."""
    allow_unattended: bool = False
    """For a machine without a record, in which a run has this setting."""

    @property
    def may_keep_volume(self) -> bool:
        """Only a job's machine has outputs that it might fail to store."""
        return self.record is not None and self.kept is None

    def shown(self, value: Any) -> Any:
        """The value, except that in a preview its made-up parts are unknown."""
        stand_ins = (*self.stand_ins, unknowns.MADE_UP) if self.job.offline else self.stand_ins
        return unknowns.hidden(value, stand_ins) if stand_ins and pulumi.runtime.is_dry_run() else value

    def script(
        self, guest: Guest, wrap: Callable[[str], str] = str, *, with_keys: bool = False
    ) -> pulumi.Output[str]:
        """The startup script, as a secret. `with_keys` gives it the machine keys as its `Guest.access`."""

        def rendered(boot: Boot | ScriptBoot) -> pulumi.Input[str]:
            with plain_errors():
                access = guest.access
                if with_keys and self.record and not (self.job.offline or pulumi.runtime.is_dry_run()):
                    access = machine_keys.access(self.job, self.record, boot.life_seconds)
                text = bootstrap(boot, replace(guest, access=access))
                try:
                    wrapped = wrap(text)
                except TooLargeError as error:
                    hint = error.hint if self.record else "Shorten `script`: let it download what is large."
                    raise UsageError(error.what, hint) from None
            # Once it is compressed, a stand-in can no longer be seen.
            return pulumi.Output.from_input(self.shown(text)).apply(lambda _: wrapped)

        return pulumi.Output.secret(self.boot.apply(rendered))

    def container_environment(self, guest: Guest) -> pulumi.Output[dict[str, str]]:
        """The startup script as the variables for a container's `START_COMMAND`, and as a secret."""
        packed = self.script(guest, lambda text: json.dumps(container_variables(text)), with_keys=True)
        return packed.apply(json.loads)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turns our errors into a RunError, which Pulumi shows without a traceback."""
    try:
        yield
    except DayflyError as error:
        raise pulumi.RunError(write_code(error)) from None


@contextlib.contextmanager
def sending_error_code() -> Iterator[None]:
    """Decorates a dynamic provider's `create`, so that an error's code reaches the launcher."""
    try:
        yield
    except DayflyError as error:
        if error.code is None:
            raise
        raise EngineError(write_code(error)) from None


def record_at(props: dict[str, Any]) -> RunRecord:
    return RunRecord(Store(Location.model_validate_json(props["storage"])), props["run_id"])


def record_if_any(props: dict[str, Any]) -> RunRecord | None:
    return record_at(props) if "run_id" in props else None


def guest_sh(package: str | None) -> str:
    """The guest.sh in a provider's folder: `guest_sh(__package__)`."""
    return resources.files(package or "").joinpath("guest.sh").read_text("utf-8")


def host_guest_sh(package: str | None) -> str:
    """The same for a computer that outlives its job, whose guest.sh can then call `kill_job`."""
    return guest_sh(package) + resources.files(__package__).joinpath("host_job.sh").read_text("utf-8")


def for_recovery(guest: Guest, device: str) -> Guest:
    """Adds `kept_root` to the guest, which mounts the volume that has this name under /dev/disk/by-id."""
    return replace(
        guest,
        script=guest.script + resources.files(__package__).joinpath("kept_root.sh").read_text("utf-8"),
        variables={**guest.variables, "kept_device": f"/dev/disk/by-id/{device}", "kept_folder": guest.root},
        root=f"{guest.root}-helper",
    )


def key_that_nobody_holds() -> str:
    """A public ssh key, for a provider that makes no machine without one."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    public = Ed25519PrivateKey.generate().public_key()
    return public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


class Machine(pulumi.ComponentResource):
    """Children are created after the request is stored, and ignore later changes to their inputs."""

    instance_id: pulumi.Output[str]
    address: str | None = None
    """Where that is known before the machine exists."""
    gets_address: ClassVar[bool] = False
    """Whether the provider gives it one, which the inventory then reports."""

    def __init__(self, args: MachineArgs[Any]) -> None:
        self.parts: list[pulumi.CustomResource] = []

        def pinned(child: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
            if not isinstance(child.resource, pulumi.CustomResource):
                return None
            names = vars(child.props) if hasattr(child.props, "__dict__") else child.props
            is_provider = isinstance(child.resource, pulumi.ProviderResource)
            # Every dynamic resource of ours ignores changes by itself.
            fixed = [] if is_provider or isinstance(child.resource, dynamic.Resource) else list(names)
            more = pulumi.ResourceOptions(
                depends_on=args.opts.depends_on, ignore_changes=fixed, aliases=_old_names(args, child.name)
            )
            self.parts.append(child.resource)
            return pulumi.ResourceTransformationResult(args.shown(child.props), child.opts.merge(more))

        own = pulumi.ResourceOptions(transformations=[pinned], aliases=_old_names(args, args.label))
        super().__init__(f"dayfly:{args.offer.provider}:Machine", args.label, None, args.opts.merge(own))
        self._args = args

    def dynamic_child(
        self, provider: "FixedProvider", props: dict[str, Any], opts: pulumi.ResourceOptions | None = None
    ) -> dynamic.Resource:
        """Declares a resource whose type is named after its provider: `OsVolume` for `OsVolumeProvider`."""
        kind = type(provider).__name__.removesuffix("Provider")

        class Child(dynamic.Resource, module=f"dayfly/{self._args.offer.provider}", name=kind):
            pass

        return Child(provider, self._args.label, props, pulumi.ResourceOptions(parent=self).merge(opts))


def _old_names(args: MachineArgs[Any], name: str) -> list[pulumi.Alias]:
    """Earlier releases named resources as the cloud does.

    A child would inherit its parent's alias only in the update that renames the parent, which may fail first.
    """
    return [pulumi.Alias(name=args.name + name.removeprefix(args.label))] if args.record else []


def refreshed(id_: str, props: dict[str, Any], state: str | None) -> dynamic.ReadResult:
    """What an instance's `read` answers. With no `state` it is gone, and Pulumi drops it.

    One that has stopped but is still there stays, so that it is deleted, and gets the output `state`.
    """
    if state is None:
        return dynamic.ReadResult("", {})
    outputs = {key: value for key, value in props.items() if key != "state"}
    return dynamic.ReadResult(id_, outputs if state in ("pending", "running") else outputs | {"state": state})


class FixedProvider(dynamic.ResourceProvider):
    """Base of dynamic resources that are made once and never changed.

    State names a provider by its import path and pickles its attributes: never move one, and give it none.
    """

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)
