"""What we declare, applied under the documented policy by the provider that Pulumi's plugin wraps."""

import pytest

from dayfly.components.aws.provider import PROVIDER
from dayfly.components.model import BucketRequest
from tests.clouds import kept_disks
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.aws.terraform import Terraform
from tests.clouds.kit.inprocess import Stack

pytestmark = pytest.mark.slow
KEY = "arn:aws:kms:us-east-1:111122223333:key/1234abcd"


def essentials(call):
    """Without what differs between any two launches."""
    varying = ("ClientToken", "SecurityGroupId", "TagSpecification")
    return {name: value for name, value in call.params.items() if not any(part in name for part in varying)}


def test_the_real_provider_launches_what_the_stand_in_does_and_fails_fast(aws, rehearse, ssh, tmp_path):
    private = {"subnet": aws.add_subnet("us-east-1c").id, "public_ip": False, "kms_key": KEY}
    boundary = {"permissions_boundary": f"arn:aws:iam::{aws.account}:policy/cap"}
    runs = plain, spot, elaborate, sold_out = [
        rehearse(gpu="H100:8", regions=["us-east-1"], tags={"team": "équipe 1"}),
        rehearse(regions=["us-east-1"], market="spot", limits={"price": 1}),
        rehearse(ssh | private | boundary | aws.reserve(reservationType="capacity-block")),
        rehearse(regions=["us-east-2"]),
    ]
    inventory, declared = PROVIDER.inventory(), []
    for run in runs:
        run.launch()
        declared += run.stack.resources
        inventory.remove(run.request)
        inventory.remove_free_resources(run.request)
        aws.ec2.forget(aws.vms[-1])
    by_stand_in = aws.seen("RunInstances")
    aws.calls.clear()
    aws.sold_out = lambda region, type, spot: region == "us-east-2"

    terraform = Terraform(tmp_path / "terraform", aws, declared)
    applied = terraform.run("apply")

    assert applied.stderr.count("Error: ") == 1, applied.stderr
    assert PROVIDER.refusal(applied.stderr) == "capacity_unavailable"
    assert len([call for call in aws.seen("RunInstances") if call.region == "us-east-2"]) == 3
    assert aws.denied == []
    real = {call.params["IamInstanceProfile.Name"]: call for call in aws.seen("RunInstances")}
    for call in by_stand_in:
        assert essentials(call).items() <= essentials(real[call.params["IamInstanceProfile.Name"]]).items()

    assert inventory.status_of(sold_out.request) is None
    for run in (plain, spot, elaborate):
        vm = aws.ec2.vm(inventory.status_of(run.request).id)
        assert vm.groups[0].egress_rules
        vm.guest.poweroff()
    assert aws.meter.billing() == []

    # The first release's stacks have the provider delete the instance too, perhaps days after us.
    aws.ec2.forget(aws.ec2.vm(inventory.status_of(plain.request).id))
    target = f"-target=aws_instance.{plain.record.run_id}-1"
    assert "EC2: TerminateInstances" in terraform.run("destroy", target).stderr
    aws.denied.clear()
    refreshed = terraform.run("destroy", target, "-refresh=true")
    assert "0 destroyed" in refreshed.stdout, refreshed.stderr
    for run in runs:
        inventory.remove_free_resources(run.request)
    assert (aws.contents(), aws.denied) == ([], [])


def test_the_real_provider_attaches_a_kept_volume_so_that_it_outlives_the_helper(aws, rehearse, tmp_path):
    (run := rehearse({"kms_key": KEY})).launch()
    kept_disks.report_unsaved(run)
    (volume,) = run.watch().leftovers
    tags = dict(aws.ec2.backend("us-east-1").tags[volume.id])
    terraform = Terraform(tmp_path / "terraform", aws, kept_disks.declared_helper(run))
    applied = terraform.run("apply")
    assert (applied.returncode, aws.denied) == (0, []), applied.stderr
    helper = aws.vms[-1]
    assert helper.instance.block_device_mapping["/dev/sdf"].volume_id == volume.id
    helper.guest.poweroff()
    assert (aws.meter.billing(), aws.ec2.backend("us-east-1").tags[volume.id]) == ([volume.id], tags)


def test_the_real_provider_makes_the_bucket(aws, tmp_path):
    request = BucketRequest(f"runs-{aws.account}", "us-east-1", KEY)
    stack = Stack(lambda: AwsPlugin(aws))
    stack.up(lambda: PROVIDER.storage().declare_bucket(request))
    (plugin := AwsPlugin(aws)).configure({"region": "us-east-1"})
    plugin.call("s3", "delete_bucket", Bucket=request.name)
    aws.calls.clear()
    applied = Terraform(tmp_path, aws, stack.resources).run("apply")
    assert "4 added" in applied.stdout, applied.stderr
    assert b"<DaysAfterInitiation>3<" in b"".join(call.request.body for call in aws.calls)
