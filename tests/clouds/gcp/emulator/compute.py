"""Compute Engine's API."""

import ipaddress
import re
import secrets

from tests.clouds.gcp.emulator import rules
from tests.clouds.gcp.emulator.discovery import document, error, invalid, matching, not_found, page, serve
from tests.clouds.gcp.emulator.hardware import IMAGES, SHAPES, ZONES
from tests.clouds.gcp.emulator.vm import Vm

ROOT = "https://www.googleapis.com/compute/v1/"
METHODS = {
    "instances": "insert get delete getIamPolicy setIamPolicy setDiskAutoDelete aggregatedList",
    "disks": "get delete setLabels getIamPolicy setIamPolicy aggregatedList",
    "firewalls": "insert get delete list",
    "zoneOperations": "get list",
    "globalOperations": "get",
    "machineTypes": "aggregatedList",
    "images": "get getFromFamily",
    "networks": "get",
    "subnetworks": "get",
    "zones": "get",
    "regions": "get",
    "projects": "get",
}


def relative(link):
    return link[link.index("projects/") :] if "projects/" in link else link


class Compute:
    def __init__(self, cloud):
        self.cloud, self.prefix = cloud, f"projects/{cloud.project}"
        self.vms, self.disks, self.firewalls, self.operations = {}, {}, {}, {}
        self.created = []  # every Vm, also those that are gone
        self.sold_out = set()  # zones
        self.preempts_at_start = {}  # zone -> whether the VM then stays, stopped
        # The same in each region, and 8 where not given. A project has no preemptible quota until it asks.
        self.quotas = {"GPUS_ALL_REGIONS": 16, "SSD_TOTAL_GB": 40960, "FIREWALLS": 100}
        self.reservations = {}  # name -> zone
        self.networks = {f"{self.prefix}/global/networks/default"}
        self.subnetworks = {}  # path -> network
        self.images = {
            f"projects/{project}/global/images/{path}": {
                "name": f"{family}-v1",
                "family": family,
                "diskSizeGb": str(size),
                "selfLink": f"{ROOT}projects/{project}/global/images/{family}-v1",
            }
            for (project, family), size in IMAGES.items()
            for path in (f"family/{family}", f"{family}-v1")
        }
        self.firewalls[f"{self.prefix}/global/firewalls/default-allow-ssh"] = {
            "name": "default-allow-ssh",
            "network": f"{ROOT}{self.prefix}/global/networks/default",
            "priority": 65534,
            "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}],
            "sourceRanges": ["0.0.0.0/0"],
        }
        for kind, names in METHODS.items():
            for name in names.split():
                serve(cloud, f"compute.{kind}.{name}", self._guarded(kind, name))

    def restock(self):
        with self.cloud.clock.lock:
            self.sold_out.clear()
            for vm in list(self.vms.values()):
                vm.allocate()

    def admits(self, vm, source, port):
        """Whether the firewall lets this address, or this other VM, open a TCP port on the VM."""
        address = ipaddress.ip_address(source if isinstance(source, str) else "10.128.0.3")
        source_tags = set() if isinstance(source, str) else set(source.request["tags"]["items"])
        tags = set(vm.request.get("tags", {}).get("items", []))
        verdicts = [
            (rule.get("priority", 1000), kind == "allowed")
            for rule in self.firewalls.values()
            if relative(rule["network"]) == self._network(vm.request["networkInterfaces"][0])
            and (not rule.get("targetTags") or tags & set(rule["targetTags"]))
            and (
                any(address in ipaddress.ip_network(r) for r in rule.get("sourceRanges") or ())
                or source_tags & set(rule.get("sourceTags") or ())
            )
            for kind in ("allowed", "denied")
            for entry in rule.get(kind) or []
            if entry["IPProtocol"] in ("all", "tcp") and str(port) in (entry.get("ports") or [str(port)])
        ]
        return min(verdicts, default=(0, False))[1]

    def link(self, path):
        return ROOT + path

    def image(self, link):
        return self._find(self.images, relative(link))

    def begin(self, kind, target, user="system"):
        scope = re.match(r"projects/[^/]+/(zones/[^/]+|global)", relative(target["selfLink"]))[0]
        name, now = f"operation-{secrets.token_hex(8)}", self.cloud.clock.stamp()
        path = f"{scope}/operations/{name}"
        self.operations[path] = {
            "kind": "compute#operation",
            "name": name,
            "selfLink": ROOT + path,
            "operationType": kind,
            "targetLink": target["selfLink"],
            "targetId": target["id"],
            "user": user,
            "status": "RUNNING",
            "insertTime": now,
            "startTime": now,
        } | ({"zone": ROOT + scope} if "/zones/" in scope else {})
        return self.operations[path]

    def finish(self, operation, code=None, message=None):
        operation |= {"status": "DONE", "endTime": self.cloud.clock.stamp()}
        if code:
            operation["error"] = {"errors": [{"code": code, "message": message}]}
        return operation

    def remove_disk(self, path):
        del self.disks[path]
        self.cloud.meter.stop(path)
        self.cloud.iam.forget(path)

    def later(self, operation, action):
        """A change that takes effect when its operation is done."""
        self.cloud.clock.after(self.cloud.latency, lambda: (action(), self.finish(operation)))
        return operation

    def refusal(self, vm):
        """Why the VM cannot have its hardware now. This arrives in the operation, not in the answer."""
        region = vm.zone[:-2]
        for account in vm.request.get("serviceAccounts", []):
            if not self.cloud.iam.knows("compute", email := account["email"]):
                why = f"The resource '{email}' of type 'serviceAccount' was not found."
                return "EXTERNAL_RESOURCE_NOT_FOUND", why
        disk, limit = vm.request["disks"][0]["initializeParams"], self.quotas["SSD_TOTAL_GB"]
        if (
            "/pd-" in disk["diskType"]
            and self._usage("SSD_TOTAL_GB", region) + int(disk["diskSizeGb"]) > limit
        ):
            return "QUOTA_EXCEEDED", f"Quota 'SSD_TOTAL_GB' exceeded.  Limit: {limit:.1f} in region {region}."
        for metric, where in ((self._metric(vm), f"in region {region}"), ("GPUS_ALL_REGIONS", "globally")):
            limit = self._limit(metric)
            if vm.shape.gpus and self._usage(metric, region) + vm.shape.gpus > limit:
                return "QUOTA_EXCEEDED", f"Quota '{metric}' exceeded.  Limit: {limit:.1f} {where}."
        reserved = vm.request.get("reservationAffinity", {}).get("values")
        if reserved and self.reservations.get(reserved[0]) != vm.zone:
            return "RESOURCE_NOT_FOUND", f"Specified reservations [{reserved[0]}] do not exist."
        if vm.zone in self.sold_out and not reserved:
            return "ZONE_RESOURCE_POOL_EXHAUSTED", (
                f"The zone '{self.prefix}/zones/{vm.zone}' does not have enough resources available to "
                "fulfill the request.  Try a different zone, or try again later."
            )
        return None

    def _metric(self, vm):
        """Temporary VMs draw on the standard quota until the project has a preemptible one, then on that."""
        metric = f"NVIDIA_{vm.shape.gpu}_GPUS"
        is_temporary = vm.model != "STANDARD" or (
            int(vm.scheduling.get("maxRunDuration", {}).get("seconds", 10**9)) <= 7 * 86400
            and vm.scheduling.get("instanceTerminationAction") == "DELETE"
            and vm.request.get("reservationAffinity", {}).get("consumeReservationType") == "NO_RESERVATION"
        )
        return f"PREEMPTIBLE_{metric}" if is_temporary and self._limit(f"PREEMPTIBLE_{metric}") else metric

    def _limit(self, metric):
        return self.quotas.get(metric, 0 if metric.startswith("PREEMPTIBLE_") else 8)

    def _usage(self, metric, region):
        if metric == "SSD_TOTAL_GB":
            here = (disk for disk in self.disks.values() if f"/{region}-" in disk["zone"])
            return sum(int(disk["sizeGb"]) for disk in here if "/pd-" in disk["type"])
        return sum(
            vm.shape.gpus
            for vm in self.vms.values()
            if vm.status in ("STAGING", "RUNNING")
            and (metric == "GPUS_ALL_REGIONS" or (self._metric(vm) == metric and vm.zone[:-2] == region))
        )

    def _guarded(self, kind, name):
        verb = {"insert": "create", "aggregatedList": "list", "getFromFamily": "get"}.get(name, name)
        handler = getattr(self, f"_{kind}_{name}")

        def handle(caller, request, project, **names):
            path = relative(request.path).removesuffix(f"/{name}")
            if project != self.cloud.project and kind not in ("images", "subnetworks"):
                raise not_found(f"projects/{project}")
            if "zone" in names and names["zone"] not in ZONES:
                raise invalid("zone", names["zone"], "Unknown zone.")
            self.cloud.iam.require(caller, f"compute.{kind}.{verb}", path)
            return handler(caller, request, path)

        return handle

    def _find(self, collection, path):
        if path not in collection:
            raise not_found(path)
        return collection[path]

    def _network(self, interface):
        if subnetwork := interface.get("subnetwork"):
            return self._find(self.subnetworks, relative(subnetwork))
        return self._networks_get(None, None, relative(interface["network"]))["selfLink"].removeprefix(ROOT)

    def _listed(self, request, items):
        items, more = page(self.cloud, request, matching(list(items), request.query.get("filter", "")))
        return ({"items": items} if items else {}) | more

    def _aggregated(self, request, kind, items):
        listed, zones = self._listed(request, items), {}
        for zone in ZONES:
            here = [item for item in listed.get("items", []) if rules.last(item["zone"]) == zone]
            zones[f"zones/{zone}"] = {kind: here} if here else {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        return listed | {"items": zones}

    def _instances_insert(self, caller, request, path):
        body, zone = request.json(), path.split("/")[3]
        if f"{path}/{body['name']}" in self.vms:
            raise error(409, "alreadyExists", f"The resource '{path}/{body['name']}' already exists")
        image = self.image(body["disks"][0]["initializeParams"]["sourceImage"])
        rules.check_instance(zone, body, int(image["diskSizeGb"]))
        for attached in body["disks"][1:]:
            self.cloud.iam.require(caller, "compute.disks.use", relative(attached["source"]))
            rules.check_attachment(zone, body, self._find(self.disks, relative(attached["source"])))
        interface = body["networkInterfaces"][0]
        self._network(interface)
        if interface.get("subnetwork") and f"/regions/{zone[:-2]}/" not in interface["subnetwork"]:
            raise invalid(
                "resource.networkInterfaces[0].subnetwork", interface["subnetwork"], "Wrong region."
            )
        for account in body.get("serviceAccounts", []):
            self.cloud.iam.require(caller, "iam.serviceAccounts.actAs", account["email"])
        vm = Vm(self, zone, body)
        self.vms[vm.path] = vm
        self.created.append(vm)
        return vm.insert

    def _instances_get(self, caller, request, path):
        return self._find(self.vms, path).resource

    def _instances_delete(self, caller, request, path):
        vm = self._find(self.vms, path)
        if vm.status == "STOPPING":
            raise error(400, "resourceNotReady", f"The resource '{path}' is not ready")
        return vm.delete(caller)

    def _instances_getIamPolicy(self, caller, request, path):
        return self.cloud.iam.policy(self._find(self.vms, path).path)

    def _instances_setIamPolicy(self, caller, request, path):
        return self.cloud.iam.set_policy(self._find(self.vms, path).path, request.json()["policy"])

    def _instances_setDiskAutoDelete(self, caller, request, path):
        vm, name = self._find(self.vms, path), request.query["deviceName"]
        disk = next((disk for disk in vm.resource["disks"] if disk["deviceName"] == name), None)
        if disk is None:
            raise invalid("deviceName", name, "No attached disk found with this device name.")
        self.cloud.iam.require(caller, "compute.disks.update", relative(disk["source"]))
        wanted = {"true": True, "false": False}[request.query["autoDelete"]]
        operation = self.begin("setDiskAutoDelete", vm.resource, caller)
        return self.later(operation, lambda: disk.update(autoDelete=wanted))

    def _instances_aggregatedList(self, caller, request, path):
        return self._aggregated(request, "instances", [vm.resource for vm in self.vms.values()])

    def _disks_get(self, caller, request, path):
        return self._find(self.disks, path)

    def _disks_delete(self, caller, request, path):
        disk = self._find(self.disks, path)
        rules.check_unused(disk)
        self.remove_disk(path)
        return self.finish(self.begin("delete", disk))

    def _disks_setLabels(self, caller, request, path):
        disk, body = self._find(self.disks, path), request.json()
        if body.get("labelFingerprint") != disk["labelFingerprint"]:
            raise error(412, "conditionNotMet", "Labels fingerprint either invalid or labels have changed")
        rules.check_labels("labels", body["labels"])
        new = {"labels": body["labels"], "labelFingerprint": secrets.token_hex(6)}
        return self.later(self.begin("setLabels", disk, caller), lambda: disk.update(new))

    def _disks_getIamPolicy(self, caller, request, path):
        self._find(self.disks, path)
        return self.cloud.iam.policy(path)

    def _disks_setIamPolicy(self, caller, request, path):
        self._find(self.disks, path)
        return self.cloud.iam.set_policy(path, request.json()["policy"])

    def _disks_aggregatedList(self, caller, request, path):
        return self._aggregated(request, "disks", self.disks.values())

    def _firewalls_insert(self, caller, request, path):
        body = request.json()
        path += f"/{body['name']}"
        if path in self.firewalls:
            raise error(409, "alreadyExists", f"The resource '{path}' already exists")
        if len(self.firewalls) >= (limit := self.quotas["FIREWALLS"]):
            raise error(403, "quotaExceeded", f"Quota 'FIREWALLS' exceeded.  Limit: {limit:.1f} globally.")
        network = self._networks_get(caller, request, relative(body["network"]))["selfLink"]
        self.firewalls[path] = body | {
            "id": str(secrets.randbits(62)),
            "selfLink": ROOT + path,
            "network": network,
            "creationTimestamp": self.cloud.clock.stamp(),
        }
        return self.finish(self.begin("insert", self.firewalls[path]))

    def _firewalls_get(self, caller, request, path):
        return self._find(self.firewalls, path)

    def _firewalls_delete(self, caller, request, path):
        self._find(self.firewalls, path)
        return self.finish(self.begin("delete", self.firewalls.pop(path)))

    def _firewalls_list(self, caller, request, path):
        return self._listed(request, self.firewalls.values())

    def _zoneOperations_get(self, caller, request, path):
        return self._find(self.operations, path)

    _globalOperations_get = _zoneOperations_get

    def _zoneOperations_list(self, caller, request, path):
        return self._listed(
            request, [found for key, found in self.operations.items() if key.startswith(path)]
        )

    def _machineTypes_aggregatedList(self, caller, request, path):
        types = [
            {"name": name, "zone": zone} for name in SHAPES for zone in ZONES if SHAPES[name].is_in(zone)
        ]
        return self._aggregated(request, "machineTypes", types)

    def _images_get(self, caller, request, path):
        return self.image(path)

    _images_getFromFamily = _images_get

    def _networks_get(self, caller, request, path):
        if path not in self.networks:
            raise not_found(path)
        return {"name": rules.last(path), "selfLink": ROOT + path}

    def _subnetworks_get(self, caller, request, path):
        return {"selfLink": ROOT + path, "network": ROOT + self._find(self.subnetworks, path)}

    def _zones_get(self, caller, request, path):
        return {"name": rules.last(path), "selfLink": ROOT + path, "status": "UP"}

    def _regions_get(self, caller, request, path):
        """Newer GPUs have no metric here: their quota is only in the Cloud Quotas API."""
        known = document("compute")["schemas"]["Quota"]["properties"]["metric"]["enum"]
        metrics = [metric for metric in known if re.fullmatch(r"(PREEMPTIBLE_)?NVIDIA_.*", metric)]
        return self._quota_report(path, [*metrics, "SSD_TOTAL_GB"])

    def _projects_get(self, caller, request, path):
        return self._quota_report(path, ["GPUS_ALL_REGIONS"])

    def _quota_report(self, path, metrics):
        name = rules.last(path)
        quotas = [{"metric": m, "limit": self._limit(m), "usage": self._usage(m, name)} for m in metrics]
        return {"name": name, "quotas": quotas}
