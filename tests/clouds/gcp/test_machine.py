"""What a launch puts in the project."""

import re
from dataclasses import replace
from decimal import Decimal
from importlib import resources

import httpx
import pytest

from dayfly.components.gcp.options import DEFAULT_IMAGE
from dayfly.components.gcp.provider import PROVIDER
from dayfly.errors import StoreError, UsageError
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks.commands import ssh
from dayfly.stacks.prepare.providers import job_request
from tests.clouds.gcp.jobs import DEEP_LEARNING, KMS_KEY, SSH_KEY
from tests.clouds.rig.lint import check_user_data


@pytest.fixture
def launch(cloud, open_run):
    """Gives the run and its VM. Afterwards, teardown must leave only what the test put there."""
    runs = []

    def launch(**changes):
        run = open_run(**changes)
        receipt = run.launch()
        assert receipt.status == "provisioning", receipt.detail
        runs.append(run)
        return run, cloud.compute.created[-1]

    yield launch
    for run in runs:
        run.destroy()
    assert [left for left in cloud.contents() if not str(left).startswith("trainer@")] == []


@pytest.mark.parametrize(
    ("gpu", "market", "model"),
    [
        ("L4", "on-demand", "STANDARD"),
        ("L4", "flex-start", "FLEX_START"),
        ("A100-80GB", "spot", "SPOT"),
        ("H100", "spot", "SPOT"),
        ("H100", "flex-start", "FLEX_START"),
        ("H100:8", "on-demand", "STANDARD"),
        ("H200:8", "flex-start", "FLEX_START"),
        ("B200:8", "spot", "SPOT"),
        ("RTX PRO 6000", "on-demand", "STANDARD"),
    ],
)
def test_each_gpu_and_market_launches_and_bills_what_was_quoted(cloud, launch, gpu, market, model):
    run, vm = launch(gpu=gpu, market=market, limits={"duration": "3h"})
    assert (vm.status, vm.model) == ("RUNNING", model)
    (declared,) = (resource for resource in run.stack.resources if resource.type.endswith("Instance"))
    assert declared.secrets & {"metadata", "request"}
    assert {item.kind: item.hourly for item in cloud.meter.items} == pytest.approx(run.request.offer.rates)
    margin = int(vm.scheduling["maxRunDuration"]["seconds"]) - 3 * 3600
    assert margin == (300 if market == "flex-start" else 60)


@pytest.mark.parametrize(
    ("changes", "least_mibps"),
    [
        ({"gpu": "L4"}, 160),
        ({"gpu": "A100-40GB"}, 240),
        ({"gpu": "A100-80GB:8"}, 450),
        ({"gpu": "A100-80GB:8", "disk": "4000GB"}, 1200),
        ({"gpu": "RTX PRO 6000"}, 550),
        ({"gpu": "H100:8"}, 2400),
        ({"gpu": "B200:8", "market": "flex-start"}, 2400),
        ({"gpu": "H200:8", "market": "spot", "disk": "10GB"}, 1250),
    ],
    ids=str,
)
def test_the_disk_is_as_fast_as_the_gpus_need_and_that_is_in_every_price(cloud, launch, changes, least_mibps):
    run, vm = launch(limits={"budget": 20, "duration": "2d"}, **changes)
    assert vm.disk_mibps >= least_mibps
    assert f"{int(vm.disk_mibps)} MiB/s" in run.plan.terms.resources["volume"]
    hourly = sum(item.hourly for item in cloud.meter.items)
    (found,) = PROVIDER.inventory().find_all(run.record.store.installation, [run.request.offer])
    offline = PROVIDER.offers(replace(job_request(run.plan.spec, "gcp"), offline=True))
    for quoted in (run.plan.cost.hourly_usd, found.offer.hourly_usd, min(one.hourly_usd for one in offline)):
        assert abs(quoted - hourly) < 0.0001
    assert (
        hourly * run.request.life_seconds / 3600 <= run.plan.cost.worst_case_usd + Decimal("0.0001") <= 20.001
    )
    assert run.request.offer.rates["volume"] < hourly / 20 or "disk" in changes
    cloud.clock.advance(600)
    receipt = run.destroy()
    (billed,) = (item.usd for item in receipt.cost.items if item.kind == "volume")
    assert float(billed) == pytest.approx(float(cloud.meter.items[0].hourly) / 6, rel=0.05)


def test_nothing_comes_in_and_other_machines_are_unaffected(cloud, launch):
    run, vm = launch()
    assert not cloud.compute.admits(vm, "203.0.113.9", 22)
    assert vm.metadata["block-project-ssh-keys"] == "TRUE"
    with pytest.raises(UsageError, match="ssh_public_key"):
        ssh.ssh_command(run.record, [])
    _, neighbour = launch(options={"firewall": False})
    assert cloud.compute.admits(neighbour, "203.0.113.9", 22)


def test_ssh_comes_in_from_the_given_range_only(cloud, launch, monkeypatch):
    run, vm = launch(options={"ssh_public_key": SSH_KEY, "ssh_cidr": "203.0.113.0/24"})
    attempts = [("203.0.113.9", 22), ("203.0.113.9", 80), ("198.51.100.9", 22)]
    assert [cloud.compute.admits(vm, *attempt) for attempt in attempts] == [True, False, False]
    monkeypatch.setattr(ssh.shutil, "which", lambda name: name)
    user, address = ssh.ssh_command(run.record, [])[-1].split("@")
    assert vm.metadata["ssh-keys"].startswith(f"{user}:{SSH_KEY.rpartition(' ')[0]}")
    assert address == vm.resource["networkInterfaces"][0]["accessConfigs"][0]["natIP"]


@pytest.mark.parametrize("hides_missing", [False, True])
def test_the_machine_reaches_its_own_prefix_and_its_inputs_and_no_more(
    cloud, launch, monkeypatch, hides_missing
):
    cloud.storage.hides_missing = hides_missing
    cloud.storage.add_bucket(
        "sets", {'it\'s "a"/x': b"x", 'it\'s "a"2/x': b"no", "one.bin": b"1", "one.bin2": b"no"}
    )
    run, vm = launch(name="r", inputs={"folder": 'gs://sets/it\'s "a"', "file": "gs://sets/one.bin"})
    run.record.store.put("runs/r-2/run.json", b"another run's")
    monkeypatch.setenv("DAYFLY_METADATA_URL", vm.metadata_server.url)
    own, sets = (
        Store(Location(url=url, endpoint=cloud.gcs.url), {"kind": "identity"})
        for url in ("gs://records/team", "gs://sets")
    )
    own.put("runs/r/note", b"mine")
    assert (own.get("runs/r/note"), own.get("runs/r/absent")) == (b"mine", None)
    assert (sets.get('it\'s "a"/x'), sets.get("one.bin")) == (b"x", b"1")
    for forbidden in (
        lambda: own.get("runs/r-2/run.json"),
        lambda: own.put("names/r", b""),
        lambda: list(own.objects("runs")),
        lambda: sets.get('it\'s "a"2/x'),
        lambda: sets.get("one.bin2"),
        lambda: sets.put("one.bin", b""),
    ):
        with pytest.raises(StoreError, match="AccessDenied"):
            forbidden()


@pytest.mark.parametrize("market", ["on-demand", "flex-start"])
def test_the_machine_may_delete_itself_and_no_other(cloud, launch, market):
    (_, vm), (_, other) = launch(market=market), launch()
    token = cloud.iam.token(vm.request["serviceAccounts"][0]["email"])["access_token"]
    with httpx.Client(
        base_url=f"{cloud.api.url}/compute/v1/", headers={"Authorization": f"Bearer {token}"}
    ) as client:
        assert [client.delete(target.path).status_code for target in (other, vm)] == [403, 200]


def test_any_tag_becomes_a_label_on_the_vm_and_its_disk(cloud, launch):
    tags = {"Cost Center": "R&D / Zürich", "9lives": "x" * 99, "DAYFLY-RUN": "forged"}
    _, vm = launch(name="Tune.V2", tags=tags)
    labels = vm.resource["labels"]
    assert labels == cloud.compute.disks[vm.disk_path]["labels"]
    assert (labels["cost_center"], labels["x9lives"], labels["dayfly-run"]) == (
        "r_d___z_rich",
        "x" * 63,
        "tune_v2",
    )
    for described in (*cloud.iam.accounts.values(), *list(cloud.compute.firewalls.values())[1:]):
        assert f"dayfly-installation={labels['dayfly-installation']}" in described["description"]


@pytest.mark.parametrize("market", ["on-demand", "flex-start"])
def test_a_teams_own_network_key_image_and_account_are_used(cloud, launch, market):
    subnet, network = (
        f"projects/{cloud.project}/{path}"
        for path in ("regions/us-central1/subnetworks/ml", "global/networks/vpc")
    )
    cloud.compute.networks.add(network)
    cloud.compute.subnetworks[subnet] = network
    account = f"trainer@{cloud.project}.iam.gserviceaccount.com"
    cloud.iam.accounts[account] = {}
    cloud.iam.launcher_roles.remove("roles/iam.serviceAccountAdmin")
    options = {
        "subnet": subnet,
        "public_ip": False,
        "kms_key": KMS_KEY,
        "host_image": DEEP_LEARNING,
        "service_account": account,
    }
    run, vm = launch(market=market, options=options)
    assert vm.request["networkInterfaces"] == [{"subnetwork": subnet, "nicType": "GVNIC"}]
    assert vm.request["disks"][0]["diskEncryptionKey"] == {"kmsKeyName": KMS_KEY}
    assert vm.request["serviceAccounts"][0]["email"] == account
    assert "common-cu129" in cloud.compute.disks[vm.disk_path]["sourceImage"]
    assert list(cloud.compute.firewalls.values())[-1]["network"].endswith(network)
    assert "ipv4" not in run.request.offer.rates
    assert vm.guest.startup_script and not vm.guest.user_data


def test_a_reservation_gives_a_machine_in_a_sold_out_zone(cloud, launch):
    cloud.compute.sold_out.add("us-central1-b")
    cloud.compute.reservations["ours"] = "us-central1-b"
    _, vm = launch(options={"reservation": "ours", "zone": "us-central1-b"})
    assert (vm.status, vm.zone) == ("RUNNING", "us-central1-b")


def test_a_large_job_leaves_the_metadata_small_and_free_of_its_secrets(launch, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-secret-value")
    _, small = launch()
    _, large = launch(run="# x\n" * 25_000, env={f"V{n}": "v" * 100 for n in range(200)}, secrets=["TOKEN"])
    text = large.metadata["user-data"]
    assert len(text) < min(len(small.metadata["user-data"]) + 200, 64_000)
    text += "".join(check_user_data(text))
    assert "gcp_api -X DELETE" in text
    assert "the-secret-value" not in text
    assert "PRIVATE KEY" not in text


@pytest.mark.parametrize("options", [{}, {"host_image": DEEP_LEARNING}], ids=["user-data", "startup-script"])
def test_the_scripts_pass_cloud_inits_schema_and_shellcheck(launch, options):
    _, vm = launch(options=options)
    check_user_data(vm.guest.startup_script or vm.guest.user_data)
    check_user_data(
        "#!/bin/bash\n" + resources.files("dayfly.components.gcp").joinpath("guest.sh").read_text()
    )


def test_a_machine_tries_to_delete_itself_for_as_long_as_a_grant_can_take(launch):
    _, vm = launch()
    script = "".join(check_user_data(vm.metadata["user-data"]))
    assert int(re.search(r"gcp_patience=\W*(\d+)", script)[1]) >= 600


@pytest.mark.parametrize(
    ("changes", "family"),
    [
        ({}, "ubuntu-accelerator"),
        ({"image": "pytorch/pytorch"}, "common-cu129"),
        ({"image": "pytorch/pytorch", "market": "flex-start"}, "common-cu129"),
        ({"image": "pytorch/pytorch", "options": {"host_image": DEFAULT_IMAGE}}, "ubuntu-accelerator"),
    ],
)
def test_a_container_gets_the_host_image_with_the_toolkit_unless_one_is_named(cloud, launch, changes, family):
    _, vm = launch(**changes)
    assert family in cloud.compute.disks[vm.disk_path]["sourceImage"]
    assert ("startup-script" in vm.metadata) == (family == "common-cu129")
