"""A Vast machine is one resource: its disk and its start command are parts of the instance."""

from typing import Any

from pulumi import dynamic

from dayfly.cloud_init.render import Guest
from dayfly.components import container, container_delete
from dayfly.components.machine import (
    FixedProvider,
    Machine,
    MachineArgs,
    guest_sh,
    record_if_any,
    refreshed,
    sending_error_code,
)
from dayfly.components.vast import api, inventory, launch, recovery
from dayfly.components.vast.options import IMAGE_LOGIN, VastOptions
from dayfly.record.formats import AttemptRequest

_LABEL = "DAYFLY_LABEL"  # for guest.sh, which adds to the label
_PLATFORM = ("CONTAINER_", "VAST_", "JUPYTER_TOKEN", "OPEN_BUTTON_", _LABEL)


class VastMachine(Machine):
    def __init__(self, args: MachineArgs[VastOptions]) -> None:
        super().__init__(args)
        guest = Guest(guest_sh(__package__), {"vast_url": api.url()}, platform=_PLATFORM)
        props = {
            **args.address,
            "intent": args.request.apply(AttemptRequest.model_dump_json),
            "options": container.with_cuda(args.job, args.kept is not None).options.model_dump_json(),
            "image": args.job.options.host_image if args.kept else container.image(args.job),
            "private_image": IMAGE_LOGIN in args.job.spec.secrets and not args.kept,
            "kept": args.kept.name if args.kept else None,
            "label": args.tags.apply(inventory.label),
            "env": args.container_environment(container.with_root(guest, args.kept is not None)),
        }
        self.instance = self.dynamic_child(InstanceProvider(), props)
        self.instance_id = self.instance.id
        self.register_outputs({"instance_id": self.instance_id})


class InstanceProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        label = props["label"]
        body = {"image": props["image"], "label": label, "env": props["env"] | {_LABEL: label}}
        body["user"] = "root"  # or the image's USER, who may not write to the machine's folder
        body["image_login"] = launch.image_login(props["image"]) if props["private_image"] else None
        request = AttemptRequest.model_validate_json(props["intent"])
        options = VastOptions.model_validate_json(props["options"])
        instance_id = launch.rent(record_if_any(props), request, options, body)
        if props.get("kept"):
            recovery.copy_to(instance_id, props["kept"])
        return dynamic.CreateResult(str(instance_id), container_delete.outputs(props))

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        if instance := api.instance(id_):
            return refreshed(id_, props, inventory.machine_status(instance).state)
        if "intent" in props:  # the first release did not store it
            inventory.require_same_account(AttemptRequest.model_validate_json(props["intent"]).offer)
        return refreshed(id_, props, None)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        if not (instance := api.instance(_id)):
            return
        if inventory.is_kept(instance) or container_delete.must_keep(
            _props, inventory.machine_status(instance)
        ):
            inventory.keep(instance)
            api.change(_id, state="stopped")
        else:
            api.destroy(_id)
