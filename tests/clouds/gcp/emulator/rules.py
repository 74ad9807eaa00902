"""What `instances.insert` refuses at once, beyond the schema."""

import re

from tests.clouds.gcp.emulator.discovery import error, invalid
from tests.clouds.gcp.emulator.hardware import SHAPES


def last(link):
    return link.rpartition("/")[2]


def check_labels(field, labels):
    for key, value in labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) or not re.fullmatch(r"[a-z0-9_-]{0,63}", value):
            raise invalid(field, f"{key}={value}", "Label violates format constraints.")
    if len(labels) > 64:
        raise invalid(field, "", "At most 64 labels are allowed.")


def check_instance(zone, body, image_gib):
    shape = SHAPES.get(last(body["machineType"]))
    if not shape or not shape.is_in(zone):
        why = f"Machine type with name '{last(body['machineType'])}' does not exist in zone '{zone}'."
        raise invalid("resource.machineType", body["machineType"], why)
    check_labels("resource.labels", body.get("labels", {}))
    for tag in body.get("tags", {}).get("items", []):
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", tag):
            raise invalid("resource.tags.items", tag, "Must be a match of the name regex.")
    if any(len(item["value"].encode()) > 262144 for item in body.get("metadata", {}).get("items", [])):
        raise error(413, "fieldSizeTooLarge", "Value for field 'resource.metadata.items' is too large.")
    if shape.gvnic_only and body["networkInterfaces"][0].get("nicType") == "VIRTIO_NET":
        raise invalid("resource.networkInterfaces[0].nicType", "VIRTIO_NET", "This machine type needs GVNIC.")
    _check_disk(shape, body["disks"][0]["initializeParams"], image_gib)
    _check_scheduling(shape, zone, body)


def check_attachment(zone, body, disk):
    if last(disk["zone"]) != zone:
        raise invalid("resource.disks[1].source", disk["selfLink"], "It must be in the instance's zone.")
    if last(disk["type"]) not in SHAPES[last(body["machineType"])].disks:
        raise error(400, "badRequest", f"{last(disk['type'])} disk type cannot be used by this machine type.")
    check_unused(disk)


def check_unused(disk):
    if "users" in disk:
        message = f"The disk resource '{disk['selfLink']}' is already being used by '{disk['users'][0]}'"
        raise error(400, "resourceInUseByAnotherResource", message)


def _check_disk(shape, disk, image_gib):
    field = "resource.disks[0].initializeParams"
    check_labels(f"{field}.labels", disk.get("labels", {}))
    if (kind := last(disk.get("diskType", "pd-standard"))) not in shape.disks:
        raise error(400, "badRequest", f"{kind} disk type cannot be used by this machine type.")
    if not image_gib <= int(disk.get("diskSizeGb", image_gib)) <= 65536:
        why = f"Requested disk size cannot be smaller than the image size ({image_gib} GB)"
        raise invalid(f"{field}.diskSizeGb", disk["diskSizeGb"], why)
    if kind.startswith("pd-") and {"provisionedIops", "provisionedThroughput"} & set(disk):
        raise invalid(field, kind, "Provisioned performance cannot be specified with this disk type.")
    if "provisionedIops" in disk:
        iops = int(disk["provisionedIops"])
        if not 3000 <= iops <= min(500 * int(disk["diskSizeGb"]), 160_000):
            raise invalid(f"{field}.provisionedIops", iops, "It is out of range for a disk of this size.")
        if not max(140, iops / 256) <= int(disk["provisionedThroughput"]) <= min(2400, iops / 4):
            raise invalid(f"{field}.provisionedThroughput", iops, "It is out of range for these IOPS.")


def _check_scheduling(shape, zone, body):
    scheduling = body.get("scheduling", {})
    model = scheduling.get("provisioningModel", "STANDARD")
    limit = scheduling.get("maxRunDuration", {}).get("seconds")
    wait = body.get("params", {}).get("requestValidForDuration", {}).get("seconds")
    affinity = body.get("reservationAffinity", {}).get("consumeReservationType", "ANY_RESERVATION")
    flex = model == "FLEX_START"
    shortest, longest = (600, 7 * 86400) if flex else (30, 120 * 86400)
    refusals = {
        "Instances with guest accelerators do not support live migration.": (
            shape.gpus and scheduling.get("onHostMaintenance") != "TERMINATE"
        ),
        "e2 instances do not support onHostMaintenance=TERMINATE unless they are preemptible.": (
            last(body["machineType"]).startswith("e2-")
            and (model, scheduling.get("onHostMaintenance")) == ("STANDARD", "TERMINATE")
        ),
        "This machine type is not sold with this provisioning model.": (
            shape.price(zone, model) is None and affinity != "SPECIFIC_RESERVATION"
        ),
        "Spot VMs cannot restart automatically.": model == "SPOT" and scheduling.get("automaticRestart"),
        "Only Spot VMs are preemptible.": model != "SPOT" and scheduling.get("preemptible"),
        "A time limit needs a termination action.": (
            limit and model != "SPOT" and not scheduling.get("instanceTerminationAction")
        ),
        f"maxRunDuration must be between {shortest} and {longest} seconds.": (
            (limit or flex) and not shortest <= int(limit or 0) <= longest
        ),
        "requestValidForDuration must be 0, or 90 to 7200 seconds, and is for Flex-start only.": (
            wait is not None and not (flex and (int(wait) == 0 or 90 <= int(wait) <= 7200))
        ),
        "Only standard VMs can consume a reservation.": model != "STANDARD"
        and affinity == "SPECIFIC_RESERVATION",
        "Flex-start VMs need NO_RESERVATION.": flex and affinity != "NO_RESERVATION",
        "The preemption notice is 0 or 120 seconds, and is for Spot VMs only.": (
            int(scheduling.get("preemptionNoticeDuration", {}).get("seconds", 0))
            not in ((0, 120) if model == "SPOT" else (0,))
        ),
    }
    for why, broken in refusals.items():
        if broken:
            raise invalid("resource.scheduling", model, why)
