"""The job that these tests vary."""

from dayfly.record.formats import Heartbeat, now
from dayfly.record.run_record import HEARTBEAT, attempt_key

SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f me@laptop"
DEEP_LEARNING = (
    "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580"
)
KMS_KEY = "projects/keys-1234/locations/us-central1/keyRings/ring/cryptoKeys/disks"


def job(options=None, **changes):
    usual = {
        "provider": "gcp",
        "gpu": "L4",
        "regions": ["us-central1"],
        "storage": "gs://records/team",
        "run": "true",
    }
    return usual | {"options": {"gcp": options or {}}} | changes


def beat(run):
    """A machine that does not really boot sends no heartbeat."""
    run.record.write(attempt_key(run.request.attempt_id, HEARTBEAT), Heartbeat(at=now(), phase="running"))


def after_vms(cloud, count, action):
    """Calls `action` when a create comes in and this many VMs have been asked for already."""

    def look(_request):
        if len(cloud.compute.created) == count:
            action()

    cloud.api.fault("POST", "/instances$", 500, when=look)  # it never matches


def assert_settled(cloud, receipt, seconds=4):
    """Nothing is left, and the receipt is within a few seconds' worth of the bill."""
    assert (cloud.contents(), cloud.meter.billing(), receipt.leftovers) == ([], [], ())
    slack = receipt.cost.hourly_usd * seconds * len(receipt.attempts) / 3600
    assert abs(receipt.cost.total_usd - cloud.meter.total()) <= slack
