"""The life of one VM: queue, boot, stop, preemption, time limit, deletion, and what each does to the bill."""

import secrets
import threading

from tests.clouds.gcp.emulator import metadata
from tests.clouds.gcp.emulator.hardware import (
    DISK_USD_GIB_MONTH,
    IOPS_USD_MONTH,
    IPV4_USD_HOUR,
    MIBPS_USD_MONTH,
    PD_MIBPS,
    SHAPES,
)
from tests.clouds.gcp.emulator.rules import last


class Vm:
    def __init__(self, compute, zone, body):
        self.compute, self.cloud, self.clock = compute, compute.cloud, compute.cloud.clock
        self.zone, self.name, self.request = zone, body["name"], body
        self.path = f"projects/{self.cloud.project}/zones/{zone}/instances/{self.name}"
        self.disk_path = self.path.replace("/instances/", "/disks/")
        self.shape = SHAPES[last(body["machineType"])]
        self.scheduling = body["scheduling"]
        self.model = self.scheduling.get("provisioningModel", "STANDARD")
        self.metadata = {item["key"]: item["value"] for item in body.get("metadata", {}).get("items", [])}
        self.guest = self.metadata_server = None
        self.preempted = threading.Event()
        self.resource = {key: value for key, value in body.items() if key != "params"} | {
            "id": str(secrets.randbits(62)),
            "selfLink": compute.link(self.path),
            "zone": compute.link(self.path.partition("/instances/")[0]),
            "creationTimestamp": self.clock.stamp(),
            "status": "PROVISIONING",
            "scheduling": {key: value for key, value in self.scheduling.items() if value != [None]},
            "disks": [
                {
                    "boot": True,
                    "type": "PERSISTENT",
                    "source": compute.link(self.disk_path),
                    "deviceName": "persistent-disk-0",
                }
                | {"autoDelete": body["disks"][0].get("autoDelete", False)}
            ],
        }
        for attached in body["disks"][1:]:
            path = attached["source"][attached["source"].index("projects/") :]
            compute.disks[path]["users"] = [self.resource["selfLink"]]
            self.resource["disks"].append({"autoDelete": False} | attached | {"source": compute.link(path)})
            born = next(vm for vm in compute.created if vm.disk_path == path)
            self.cloud.on_attach(born.guest, f"google-{attached['deviceName']}")
        self.insert = compute.begin("insert", self.resource)
        if wait := int(body.get("params", {}).get("requestValidForDuration", {}).get("seconds", 0)):
            self.resource["status"] = "PENDING"
            self.clock.after(wait, self._give_up)
        self.clock.after(self.cloud.latency, self.allocate)

    @property
    def status(self):
        return self.resource["status"]

    @property
    def disk_mibps(self):
        disk = self.compute.disks[self.disk_path]
        if "provisionedThroughput" in disk:
            return int(disk["provisionedThroughput"])
        baseline, each_gib = PD_MIBPS[last(disk["type"])]
        return min(baseline + each_gib * int(disk["sizeGb"]), 1200)

    def allocate(self):
        if self.status not in ("PENDING", "PROVISIONING"):
            return
        if refusal := self.compute.refusal(self):
            if self.status == "PROVISIONING":
                self._fail(*refusal)
            return
        self.resource["status"] = "STAGING"
        self._create_disk()
        self.clock.after(self.cloud.latency, self._run)

    def preempt(self):
        """The flag goes up, the power button follows after the notice, and the power goes 30 s later."""
        notice = int(self.scheduling.get("preemptionNoticeDuration", {}).get("seconds", 0))
        self.preempted.set()
        self.clock.after(notice, lambda: self._terminate("compute.instances.preempted", 30))

    def interrupt(self, kind="hostError"):
        """Or `terminateOnHostMaintenance`. Either stops the VM and leaves its disk."""
        with self.clock.lock:
            self.compute.finish(self.compute.begin(f"compute.instances.{kind}", self.resource))
            self._halt()

    def delete(self, user="someone@example.com"):
        operation = self.compute.begin("delete", self.resource, user)
        self._shut_down(self.cloud.latency, operation, delete=True)
        return operation

    def cut_power(self):
        if self.guest:
            self.guest.kill()
        if self.metadata_server:
            server, self.metadata_server = self.metadata_server, None
            server.close()

    def _give_up(self):
        if self.status == "PENDING":
            self._fail(*self.compute.refusal(self))

    def _fail(self, code, message):
        self.compute.finish(self.insert, code, message)
        self._remove()

    def _create_disk(self):
        wanted = self.request["disks"][0]["initializeParams"]
        image = self.compute.image(wanted["sourceImage"])
        size = int(wanted.get("diskSizeGb", image["diskSizeGb"]))
        self.compute.disks[self.disk_path] = {
            "id": str(secrets.randbits(62)),
            "name": self.name,
            "selfLink": self.compute.link(self.disk_path),
            "zone": self.resource["zone"],
            "creationTimestamp": self.clock.stamp(),
            "status": "READY",
            "sizeGb": str(size),
            "type": wanted["diskType"],
            "sourceImage": image["selfLink"],
            "labels": wanted.get("labels", {}),
            "labelFingerprint": secrets.token_hex(6),
            "users": [self.resource["selfLink"]],
        }
        monthly = DISK_USD_GIB_MONTH[last(wanted["diskType"])] * size
        if "hyperdisk" in wanted["diskType"]:  # by default it provisions more than is free
            iops = int(wanted.get("provisionedIops", 3000 + 6 * size))
            throughput = int(wanted.get("provisionedThroughput", 140 + 1.5 * size))
            monthly += (iops - 3000) * IOPS_USD_MONTH + (throughput - 140) * MIBPS_USD_MONTH
            performance = {"provisionedIops": str(iops), "provisionedThroughput": str(throughput)}
            self.compute.disks[self.disk_path] |= performance
        self.cloud.meter.start(self.disk_path, monthly / 730, kind="volume")

    def _run(self):
        if self.status != "STAGING":
            return
        if self.model == "SPOT" and self.zone in self.compute.preempts_at_start:
            self.compute.finish(self.insert, "PREEMPTED", "Instance failed to start due to preemption.")
            return self._halt() if self.compute.preempts_at_start[self.zone] else self._remove()
        self.resource |= {"status": "RUNNING", "lastStartTimestamp": self.clock.stamp()}
        self.cloud.meter.start(self.path, self.shape.price(self.zone, self.model) or 0, minimum=60)
        interface = dict(self.request["networkInterfaces"][0], name="nic0", networkIP="10.128.0.2")
        if interface.get("accessConfigs"):
            interface["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", "natIP": "203.0.113.7"}]
            self.cloud.meter.start(self.path, IPV4_USD_HOUR[self.model], kind="ipv4")
        self.resource["networkInterfaces"] = [interface]
        if limit := int(self.scheduling.get("maxRunDuration", {}).get("seconds", 0)):
            self.resource["resourceStatus"] = {
                "scheduling": {"terminationTimestamp": self.clock.stamp(limit)}
            }
            action = self.scheduling.get("instanceTerminationAction", "STOP").title()
            self.clock.after(limit, lambda: self._terminate(f"compute.instances.deferred{action}", 0))
        self.metadata_server = metadata.serve(self)
        script = self.metadata.get("startup-script")
        self.guest = self.cloud.booter.boot(
            self.name,
            self.metadata.get("user-data", "").encode(),
            {"DAYFLY_METADATA_URL": self.metadata_server.url},
            lambda: self.clock.after(0, self._powered_off),
            startup_script=script and script.encode(),
        )
        self.compute.finish(self.insert)

    def _powered_off(self):
        """Only stops the VM: the disk bills on, and the time limit no longer applies."""
        if self.status == "RUNNING":
            self.compute.finish(self.compute.begin("compute.instances.guestTerminate", self.resource))
            self._halt()

    def _terminate(self, kind, grace):
        if self.status == "RUNNING":
            delete = self.scheduling.get("instanceTerminationAction") == "DELETE"
            self._shut_down(grace, self.compute.begin(kind, self.resource), delete)

    def _shut_down(self, grace, operation, delete):
        def finish():
            self._halt()
            if delete:
                self._remove()
            self.compute.finish(operation)

        self.resource["status"] = "STOPPING"
        if self.guest and self.guest.running:
            self.guest.shutdown()
        self.clock.after(grace, finish)

    def _halt(self):
        self.cut_power()
        self.cloud.meter.stop(self.path)
        self.resource["status"] = "TERMINATED"
        self.resource.pop("resourceStatus", None)
        if "lastStartTimestamp" in self.resource:
            self.resource.setdefault("lastStopTimestamp", self.clock.stamp())
        for interface in self.resource["networkInterfaces"]:
            for access in interface.get("accessConfigs", []):
                access.pop("natIP", None)

    def _remove(self):
        self.resource["status"] = "DELETED"
        if self.compute.vms.get(self.path) is self:
            del self.compute.vms[self.path]
            self.cloud.iam.forget(self.path)
            for attached in self.resource["disks"]:
                path = attached["source"].removeprefix(self.compute.link(""))
                if disk := self.compute.disks.get(path):
                    del disk["users"]
                    if attached["autoDelete"]:
                        self.compute.remove_disk(path)
        if self.insert["status"] != "DONE":
            self.compute.finish(self.insert, "OPERATION_CANCELED_BY_USER", "The operation was cancelled.")
