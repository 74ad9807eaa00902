"""A pod as one dynamic resource. Its disks and its startup script are parts of it, and go with it."""

import json
from typing import Any

from pulumi import dynamic

from dayfly.cloud_init.render import Guest
from dayfly.components import container, container_delete, tags
from dayfly.components.failures import accepting
from dayfly.components.machine import (
    FixedProvider,
    Machine,
    MachineArgs,
    guest_sh,
    plain_errors,
    record_if_any,
    refreshed,
    sending_error_code,
)
from dayfly.components.runpod import api, inventory, launch, offers, recovery
from dayfly.components.runpod.options import RunPodOptions
from dayfly.components.runpod.stop_time import StopTime
from dayfly.components.runpod.wire import TAG_PREFIX, as_variables
from dayfly.record.formats import AttemptRequest

_AS_ROOT = {"RUNPOD_POD_USER": "0"}  # or the image's USER, who may not write to the machine's folder


class RunPodMachine(Machine):
    def __init__(self, args: MachineArgs[RunPodOptions]) -> None:
        regions = offers.allowed_regions(args.job.spec)
        with plain_errors():
            machine_key = "" if args.job.offline else api.machine_key() or ""
        super().__init__(args)
        variables = {"api_url": api.api_url(), "account_key": machine_key, "regions": " ".join(regions)}
        guest = Guest(guest_sh(__package__), variables, platform=("RUNPOD_", TAG_PREFIX))
        script = args.container_environment(container.with_root(guest, args.kept is not None))
        props: dict[str, Any] = {
            **args.address,
            "intent": args.request.apply(AttemptRequest.model_dump_json),
            "script": script.apply(lambda variables: variables | _AS_ROOT),
        }
        if args.kept:
            self.instance = self.dynamic_child(RecoveryProvider(), props | {"kept": args.kept.name})
        else:
            job = container.with_cuda(args.job)
            props |= {
                # As text, since the engine turns whole numbers into floats.
                "request": args.request.apply(lambda known: json.dumps(launch.create_body(job, known))),
                "regions": regions,
                "allow_unattended": args.allow_unattended or None,
                "marks": args.tags.apply(lambda known: as_variables({tag: known[tag] for tag in tags.ALL})),
            }
            self.instance = self.dynamic_child(InstanceProvider(), props)
        self.instance_id = self.instance.id
        self.register_outputs({"instance_id": self.instance_id})


def _stop_time(props: dict[str, Any], request: AttemptRequest) -> StopTime:
    record = record_if_any(props)
    return StopTime(
        request.deadline, lambda: record.run.allow_unattended if record else "allow_unattended" in props
    )


class InstanceProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        request = AttemptRequest.model_validate_json(props["intent"])
        body = json.loads(props["request"]) | {"env": props["marks"] | props["script"]}
        pod_id = launch.create(body, request, props["regions"], _stop_time(props, request))
        return dynamic.CreateResult(pod_id, container_delete.outputs(props) | {"name": request.name})

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        for pod in inventory.named(props["name"]):
            if pod.status != "TERMINATED":
                return refreshed(id_, props, inventory.machine_status(props["name"], pod).state)
        if "intent" in props:  # the first release did not store it
            inventory.require_same_account(AttemptRequest.model_validate_json(props["intent"]).offer)
        return refreshed(id_, props, None)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        launcher, name = api.Api.launcher(), _props["name"]
        with accepting(404):  # by id first, which works even if the list does not
            pod = launcher.pod(_id)
            observed = inventory.machine_status(name, pod)
            if observed.state in ("running", "stopped") and tags.KEEP not in pod.tags:
                if pod.volume_gb and container_delete.must_keep(_props, observed):
                    inventory.keep(pod)
                else:
                    launcher.delete_pod(_id)
        inventory.remove(name)


class RecoveryProvider(FixedProvider):
    """Starts a kept pod. Its delete only stops it again."""

    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        request = AttemptRequest.model_validate_json(props["intent"])
        pod_id = recovery.start(props["kept"], request, props["script"], _stop_time(props, request))
        return dynamic.CreateResult(pod_id, {"name": request.name})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        inventory.remove(_props["name"])
