"""A pod as one dynamic resource. Its disk and its startup script are parts of it, and go with it."""

import contextlib
import json
from typing import Any

from pulumi import dynamic

from dayfly.cloud_init.render import Guest
from dayfly.components.machine import (
    FixedProvider,
    Machine,
    MachineArgs,
    guest_sh,
    plain_errors,
    sending_error_code,
)
from dayfly.components.runpod import api, inventory, launch, offers
from dayfly.components.runpod.options import RunPodOptions
from dayfly.components.runpod.wire import TAG_PREFIX
from dayfly.errors import ProviderError
from dayfly.record.formats import AttemptRequest


class RunPodMachine(Machine):
    def __init__(self, args: MachineArgs[RunPodOptions]) -> None:
        regions = offers.allowed_regions(args.job.spec)
        with plain_errors():
            machine_key = api.machine_key() or ""
        super().__init__(args)
        variables = {"api_url": api.api_url(), "account_key": machine_key, "regions": " ".join(regions)}
        guest = Guest(guest_sh(__package__), variables, platform=("RUNPOD_", TAG_PREFIX))
        props = {
            # As text, since the engine turns whole numbers into floats.
            "request": args.request.apply(lambda request: json.dumps(launch.create_body(args.job, request))),
            "intent": args.request.apply(AttemptRequest.model_dump_json),
            "regions": regions,
            "marks": args.tags.apply(launch.variables),
            "script": args.container_environment(guest),
        }
        self.instance = self.dynamic_child(InstanceProvider(), props)
        self.instance_id = self.instance.id
        self.register_outputs({"instance_id": self.instance_id})


class InstanceProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        request = AttemptRequest.model_validate_json(props["intent"])
        body = json.loads(props["request"]) | {"env": props["marks"] | props["script"]}
        return dynamic.CreateResult(launch.create(body, request, props["regions"]), {"name": request.name})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        with contextlib.suppress(ProviderError):  # by id first, which works even if the list does not
            api.Api.launcher().delete_pod(_id)
        inventory.remove(_props["name"])
