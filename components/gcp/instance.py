"""The VM's description: as pulumi-gcp's arguments, and the same as a request to Compute Engine."""

import re
from collections.abc import Mapping
from typing import Any

from dayfly.components.gcp import api, disk
from dayfly.components.gcp.api import Json
from dayfly.components.gcp.options import KEPT_DISK, SSH_USER, GcpOptions
from dayfly.market.offer import Market, Offer
from dayfly.record.formats import AttemptRequest

BOOT_DEVICE, KEPT_DEVICE = "persistent-disk-0", "dayfly-kept"  # the first is Google's default
# Google's limit deletes the disk too. It comes this long after the machine's own, so that one which cannot
# store its outputs has powered off by then, which clears the limit.
BACKSTOP_SECONDS = 60
QUEUED_BOOT_SECONDS = 240  # after a queue the machine counts from its bootstrap, and Google from the power-on
MODELS: dict[Market, str] = {"on-demand": "STANDARD", "spot": "SPOT", "flex-start": "FLEX_START"}


def labels_of(tags: Mapping[str, str]) -> dict[str, str]:
    """Labels allow only lower-case letters, digits, `_` and `-`, and a key starts with a letter."""

    def plain(text: str) -> str:
        return re.sub(r"[^a-z0-9_-]", "_", text.lower())

    return {re.sub(r"^(?![a-z])", "x", plain(key))[:63]: plain(value)[:63] for key, value in tags.items()}


def run_limit(request: AttemptRequest) -> int:
    least, most = (600, 7 * 86400) if request.offer.market == "flex-start" else (30, 120 * 86400)
    margin = BACKSTOP_SECONDS + (QUEUED_BOOT_SECONDS if request.offer.queues else 0)
    return min(max(request.life_seconds + margin, least), most)


def arguments(
    name: str,
    offer: Offer,
    options: GcpOptions,
    *,
    image: str,
    script: Json,
    labels: Any,
    seconds: Any,
    account: Any,
) -> Json:
    """For `gcp.compute.Instance`. What is passed by keyword may hold Pulumi outputs."""
    priced, kept = disk.of(offer), offer.place.get(KEPT_DISK)
    wanted: Json = {"image": image, "size": priced.gb, "type": priced.kind, "labels": labels}
    if priced.kind == disk.HYPERDISK:
        wanted |= {"provisioned_iops": priced.provisioned_iops, "provisioned_throughput": priced.mibps}
    boot: Json = {"auto_delete": True, "initialize_params": wanted}
    scheduling: Json = {
        "provisioning_model": MODELS[offer.market],
        "automatic_restart": False,
        "on_host_maintenance": "MIGRATE" if kept else "TERMINATE",  # a GPU cannot move, and an E2 must
        "instance_termination_action": "DELETE",
        "max_run_duration": {"seconds": seconds},
    }
    if offer.market == "spot":  # by default there is no notice before the power button
        scheduling |= {"preemptible": True, "preemption_notice_duration": {"seconds": 120}}
    network = {"subnetwork": options.subnet} if options.subnet else {"network": offer.place["network"]}
    interface: Json = {**network, "nic_type": "GVNIC"}
    interface |= {"access_configs": [{}]} if options.public_ip else {}
    metadata = script | {"block-project-ssh-keys": "TRUE"}
    if options.ssh_public_key:
        metadata |= {"ssh-keys": f"{SSH_USER}:{options.ssh_public_key}", "enable-oslogin": "FALSE"}
    affinity: Json = {"type": "NO_RESERVATION"}
    if options.reservation and not kept:
        wanted = {"key": "compute.googleapis.com/reservation-name", "values": [options.reservation]}
        affinity = {"type": "SPECIFIC_RESERVATION", "specific_reservation": wanted}
    # Attached in this way, a disk outlives the VM. It is writable only so that its journal can be replayed.
    attached: Json = {"attached_disks": [{"source": kept, "device_name": KEPT_DEVICE}]} if kept else {}
    return attached | {
        "project": offer.place["project"],
        "zone": offer.zone,
        "name": name,
        "machine_type": offer.instance_type,
        "boot_disk": boot | ({"kms_key_self_link": options.kms_key} if options.kms_key else {}),
        "network_interfaces": [interface],
        "scheduling": scheduling,
        "reservation_affinity": affinity,
        "service_account": {"email": account, "scopes": [api.SCOPE]},
        "metadata": metadata,
        "labels": labels,
        "tags": [name],
    }


def flex_start_request(given: Json, queue_seconds: int) -> Json:
    """`instances.insert` for these arguments, with the wait that pulumi-gcp cannot send."""
    zone, boot = f"projects/{given['project']}/zones/{given['zone']}", given["boot_disk"]
    wanted, scheduling = boot["initialize_params"], given["scheduling"]
    first: Json = {"boot": True, "mode": "READ_WRITE", "autoDelete": boot["auto_delete"]}
    first["initializeParams"] = {
        "sourceImage": wanted["image"],
        "diskSizeGb": str(wanted["size"]),
        "diskType": f"{zone}/diskTypes/{wanted['type']}",
        "labels": wanted["labels"],
    } | {_camel(key): str(value) for key, value in wanted.items() if key.startswith("provisioned_")}
    if "kms_key_self_link" in boot:
        first["diskEncryptionKey"] = {"kmsKeyName": boot["kms_key_self_link"]}
    interface = {_camel(key): value for key, value in given["network_interfaces"][0].items()}
    if "accessConfigs" in interface:
        interface["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT"}]
    metadata = [{"key": key, "value": value} for key, value in sorted(given["metadata"].items())]
    return {
        "name": given["name"],
        "machineType": f"{zone}/machineTypes/{given['machine_type']}",
        "disks": [first],
        "networkInterfaces": [interface],
        "scheduling": {_camel(key): value for key, value in scheduling.items()}
        | {"maxRunDuration": {"seconds": str(scheduling["max_run_duration"]["seconds"])}},
        "params": {"requestValidForDuration": {"seconds": str(queue_seconds)}},
        "reservationAffinity": {"consumeReservationType": given["reservation_affinity"]["type"]},
        "serviceAccounts": [given["service_account"]],
        "metadata": {"items": metadata},
        "labels": given["labels"],
        "tags": {"items": given["tags"]},
    }


def _camel(key: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), key)
