"""The instance, its OS volume and its startup script, as dynamic resources."""

import shlex
from dataclasses import replace
from functools import partial
from importlib import resources
from typing import Any

from pulumi import dynamic

from dayfly.cloud_init.render import Guest
from dayfly.cloud_init.wrap import systemd_script
from dayfly.components.machine import (
    FixedProvider,
    Machine,
    MachineArgs,
    guest_sh,
    key_that_nobody_holds,
    plain_errors,
    refreshed,
    sending_error_code,
)
from dayfly.components.verda import credentials, inventory, launch, ownership
from dayfly.components.verda.api import POLL_SECONDS, Api, polls
from dayfly.components.verda.inventory import VerdaInventory
from dayfly.components.verda.options import VerdaOptions, ssh_key_id
from dayfly.errors import ProviderError
from dayfly.record.formats import AttemptRequest

_REMOVAL_SECONDS, _ERROR_SECONDS = 900, 30


class VerdaMachine(Machine):
    gets_address = True

    def __init__(self, args: MachineArgs[VerdaOptions]) -> None:
        with plain_errors():
            guest = _guest(args)
        super().__init__(args)
        request = args.request.apply(lambda known: known.model_dump_json())
        label = {"machine": args.name, "label": args.tags.apply(ownership.label)}
        # On a kept volume the first unit wakes too, and while it is active, starting it again does nothing.
        wrap = partial(systemd_script, unit=args.name) if args.kept else systemd_script
        text = args.script(guest, wrap, with_keys=True)
        self.script = self.dynamic_child(StartupScriptProvider(), label | {"script": text})
        # Verda refuses a create without a key.
        key_id = ssh_key_id(args.job.options)
        self.key = None if key_id else self.dynamic_child(SshKeyProvider(), label)
        self.volume = None
        props: dict[str, Any]
        if args.kept is None:
            props = {"intent": request, "size_gb": args.offer.disk_gb, "location": args.offer.region}
            self.volume = self.dynamic_child(OsVolumeProvider(), props)
        props = {
            "intent": request,
            "instance_type": args.offer.instance_type,
            "tags": args.tags,
            "script": self.script.id,
            "ssh_key": self.key.id if self.key else key_id,
            "os_volume": self.volume.id if self.volume else None,
            "kept": args.kept.name if args.kept else None,
            "disposable": None if args.record else True,
        }
        self.instance = self.dynamic_child(InstanceProvider(), props)
        self.instance_id = self.instance.id
        self.register_outputs({"instance_id": self.instance_id})


def _guest(args: MachineArgs[VerdaOptions]) -> Guest:
    """Read at each launch, since a later attempt may start from another computer."""
    is_needed = args.offer.ends_itself and not args.job.offline
    credential = credentials.machine() if is_needed else None
    if is_needed and credential is None:
        raise credentials.machine_missing()
    variables = {
        "verda_url": credentials.base_url(),
        "verda_name": args.name,
        "verda_client": credential.id if credential else "",
        "verda_secret": credential.secret if credential else "",
    }
    program = shlex.quote(resources.files(__package__).joinpath("guest.py").read_text("utf-8"))
    printer = f"# shellcheck disable=SC2016\nverda_program() {{ printf %s {program}; }}\n"
    guest = Guest(printer + guest_sh(__package__), variables)
    if args.kept:
        return replace(guest, root=f"/var/lib/{args.name}", variables=variables | {"verda_kept": guest.root})
    return guest


class StartupScriptProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        made = Api.launcher().create("scripts", {"name": props["label"], "script": props["script"]})
        return dynamic.CreateResult(made, {"machine": props["machine"]})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        inventory.delete_labelled(Api.launcher(), "scripts", _props["machine"])


class SshKeyProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        made = Api.launcher().create("ssh-keys", {"name": props["label"], "key": key_that_nobody_holds()})
        return dynamic.CreateResult(made, {"machine": props["machine"]})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        inventory.delete_labelled(Api.launcher(), "ssh-keys", _props["machine"])


class OsVolumeProvider(FixedProvider):
    """Verda makes an OS volume only along with its instance. It can outlive that, so it is deleted here."""

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(_attempt_request(props).name, {"intent": props["intent"]})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        _remove(_attempt_request(_props))


class InstanceProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        api, request, tags = Api.launcher(), _attempt_request(props), ownership.tags(props["tags"])
        offer, spot = request.offer, request.offer.market == "spot"
        if offer.ends_itself:
            launch.require_one_project(request.name)
        body = {
            "instance_type": offer.instance_type,
            "location_code": offer.region,
            "hostname": request.name,
            "description": f"dayfly run {props['tags']['dayfly-run']}",
            "ssh_key_ids": [props["ssh_key"]],
            "startup_script_id": props["script"],
            "is_spot": spot,
            "contract": "SPOT" if spot else "PAY_AS_YOU_GO",
            "tags": tags,
        }
        if props.get("kept"):  # with a volume as the image, Verda refuses `os_volume`
            body["image"] = launch.kept_volume(api, props["kept"])
        else:
            volume = {"name": props["os_volume"], "size": offer.disk_gb, "tags": tags}
            # The trash bills nothing, and for 96 hours a volume whose job had ended can be restored from it.
            # Without a credential, the machine may wait longer, powered off, for its volume to be kept.
            if spot:
                may_go = offer.ends_itself or props.get("disposable")
                volume["on_spot_discontinue"] = "move_to_trash" if may_go else "keep_detached"
            body |= {"image": offer.place["image"], "os_volume": volume}
        launch.recheck(api, request)
        outputs = {"intent": props["intent"]}
        outputs |= {} if props.get("disposable") else {"run": props["tags"]["dayfly-run"]}
        return dynamic.CreateResult(launch.buy(api, request.name, body), outputs)

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        request = _attempt_request(props)
        observed = VerdaInventory().status_of(request)
        # The volume is a resource of its own, but it is this one's delete that keeps it.
        if observed and (observed.untagged or observed.state == "kept"):
            return refreshed(id_, props, observed.state)
        is_there = inventory.instances(Api.launcher(), request.name)
        return refreshed(id_, props, observed.state if observed and is_there else None)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        request = _attempt_request(_props)
        # If it is off and its attempt has not ended, the store may be down and the outputs only on its disk.
        observed = VerdaInventory().status_of(request)
        if observed and observed.untagged and "run" in _props:
            VerdaInventory().keep(request, _props["run"])
        _remove(request)


def _attempt_request(props: dict[str, Any]) -> AttemptRequest:
    return AttemptRequest.model_validate_json(props["intent"])


def _remove(request: AttemptRequest) -> None:
    found, failures = VerdaInventory(), 0
    for _ in polls(_REMOVAL_SECONDS):
        try:
            observed = found.status_of(request)
            if observed is None or observed.state in ("gone", "kept"):
                return
            found.remove(request)
            failures = 0
        except ProviderError:
            failures += 1
            if failures * POLL_SECONDS > _ERROR_SECONDS:
                raise
    raise ProviderError(f"{request.name} is still there after it was told to go", "Try again.")
