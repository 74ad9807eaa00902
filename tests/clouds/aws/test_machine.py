"""What a launch leaves in the account, for each option."""

import boto3
import httpx
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from dayfly.errors import UsageError
from dayfly.stacks.commands.ssh import ssh_command
from tests.clouds.aws.ec2 import GPU_IMAGE
from tests.clouds.rig.lint import check_user_data

KEY = "arn:aws:kms:us-east-1:111122223333:key/1234abcd"


def launched(aws, run):
    receipt = run.launch()
    assert receipt.status == "provisioning", receipt.detail
    return aws.vms[-1], aws.seen("RunInstances")[-1].params


def group_of(vm):
    (group,) = vm.groups
    return group


def volume_of(vm):
    return vm.instance.ec2_backend.volumes[vm.instance.block_device_mapping["/dev/sda1"].volume_id]


def test_by_default_a_machine_is_closed_encrypted_and_terminates_when_it_powers_off(aws, rehearse):
    vm, _ = launched(aws, rehearse())
    volume, group = volume_of(vm), group_of(vm)
    assert (vm.instance.image_id, vm.instance.metadata_options.http_tokens) == (GPU_IMAGE, "required")
    assert (volume.size, volume.volume_type, volume.encrypted) == (100, "gp3", True)
    assert group.ingress_rules == [] and group.egress_rules and vm.instance.public_ip
    check_user_data(vm.user_data)
    vm.guest.poweroff()
    assert aws.meter.billing() == []


def test_everything_is_tagged_by_the_call_that_creates_it(aws, rehearse, ssh):
    tags = {"team": "équipe 1"} | {f"tag{n}": "" for n in range(42)}
    run = rehearse(ssh, tags=tags)
    vm, _ = launched(aws, run)
    ec2, name = vm.instance.ec2_backend, run.request.name
    found = [ec2.tags[thing.id] for thing in (vm, volume_of(vm), group_of(vm), ec2.key_pairs[name])]
    found.append({tag["Key"]: tag["Value"] for tag in aws.iam.get_role(name).tags})
    found.append({tag["Key"]: tag["Value"] for tag in aws.iam.get_instance_profile(name).tags})
    for one in found:
        assert (one["team"], one["dayfly-run"], one["dayfly-machine"]) == (
            "équipe 1",
            run.record.run_id,
            name,
        )
    assert aws.seen("CreateTags") == []


def test_a_spot_machine_is_one_time_and_ends_its_bill_without_the_call_that_spot_refuses(aws, rehearse):
    vm, request = launched(aws, rehearse(market="spot"))
    assert vm.spot and request["InstanceMarketOptions.SpotOptions.SpotInstanceType"] == "one-time"
    vm.guest.poweroff()
    assert aws.meter.billing() == []


def test_the_spot_bid_is_what_the_price_limit_leaves_after_volume_and_address(aws, rehearse):
    _, request = launched(aws, rehearse(market="spot", regions=["us-east-1"], limits={"price": "0.5"}))
    assert request["InstanceMarketOptions.SpotOptions.MaxPrice"] == "0.484041"


def test_a_long_script_and_many_variables_do_not_grow_the_user_data(aws, rehearse):
    small, _ = launched(aws, rehearse())
    env = {f"VALUE_{n}": f"{n:x}" * 40 for n in range(200)}
    large, _ = launched(aws, rehearse(run="".join(f"echo {n}\n" for n in range(11_000)), env=env))
    assert abs(len(large.user_data) - len(small.user_data)) < 100


def test_ssh_opens_one_port_to_one_range(aws, rehearse, ssh):
    run = rehearse(ssh)
    vm, _ = launched(aws, run)
    (rule,) = group_of(vm).ingress_rules
    assert (rule.from_port, rule.to_port, rule.ip_range["CidrIp"]) == (22, 22, "203.0.113.7/32")
    assert vm.instance.ec2_backend.key_pairs[vm.instance.key_name].public_key.startswith(
        ssh["ssh_public_key"]
    )
    assert f"ubuntu@{vm.instance.public_ip}" in ssh_command(run.record, [])
    run.destroy()
    assert aws.contents() == []


def test_ssh_to_a_closed_machine_names_the_options(aws, rehearse):
    launched(aws, run := rehearse())
    with pytest.raises(UsageError, match="ssh_public_key"):
        ssh_command(run.record, [])


@pytest.mark.parametrize("public", [True, False])
def test_a_machine_goes_into_the_users_subnet(aws, rehearse, public):
    subnet = aws.add_subnet()
    vm, _ = launched(aws, run := rehearse({"subnet": subnet.id, "public_ip": public}))
    assert (vm.instance.subnet_id, group_of(vm).vpc_id) == (subnet.id, subnet.vpc_id)
    assert bool(vm.instance.public_ip) == public
    run.destroy()
    assert aws.contents() == []


def test_host_image_customer_key_and_boundary_are_used(aws, rehearse):
    aws.ec2.add_image("us-east-1", "ami-12345678", 30)
    boundary = f"arn:aws:iam::{aws.account}:policy/cap"
    options = {"host_image": "ami-12345678", "kms_key": KEY, "permissions_boundary": boundary}
    vm, _ = launched(aws, rehearse(options, disk="40GB"))
    assert (vm.instance.image_id, volume_of(vm).kms_key_id, volume_of(vm).size) == ("ami-12345678", KEY, 40)
    assert aws.seen("CreateRole")[0].params["PermissionsBoundary"] == boundary


@pytest.mark.parametrize("kind", ["default", "capacity-block"])
def test_a_reservation_decides_the_zone_and_the_market(aws, rehearse, kind):
    vm, request = launched(aws, rehearse(aws.reserve(reservationType=kind)))
    assert "cr-12345678" in request.values() and vm.instance.availability_zone == "us-east-1c"


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        (lambda aws: None, {"disk": "50GB"}, "Set `disk` to 75GB or more"),
        (lambda aws: {"host_image": "ami-12345678"}, {}, "no ami-12345678 in us-east-1"),
        (lambda aws: {"subnet": "subnet-12345678"}, {}, "no subnet-12345678 in us-east-1"),
        (lambda aws: aws.reserve() | {"reservation": "cr-87654321"}, {}, "no cr-87654321"),
        (lambda aws: aws.reserve(instanceType="g6.2xlarge"), {}, "instance_type to g6.2xlarge"),
        (lambda aws: aws.reserve(state="scheduled"), {}, "only while it is active"),
        (lambda aws: aws.reserve() | {"subnet": aws.add_subnet().id}, {}, "Give a subnet of us-east-1c"),
    ],
)
def test_options_that_the_account_cannot_meet_stop_the_launch_early(aws, rehearse, options, changes, message):
    with pytest.raises(UsageError, match=message):
        rehearse(options(aws), **changes)
    assert aws.contents() == []


def s3_as(vm, endpoint):
    with httpx.Client(base_url=f"{vm.imds.url}/latest", trust_env=False) as imds:
        token = imds.put("api/token", headers={"X-aws-ec2-metadata-token-ttl-seconds": "60"}).text
        imds.headers["X-aws-ec2-metadata-token"] = token
        keys = imds.get(f"meta-data/iam/security-credentials/{vm.imds.role}").json()
    session = boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["Token"])
    # MinIO may close the connection after a refusal, under the next request.
    return session.client("s3", endpoint_url=endpoint, config=Config(retries={"max_attempts": 3}))


def test_a_machine_writes_only_its_record_and_reads_only_that_and_its_inputs(aws, rehearse):
    data, root = aws.minio.new_bucket(), aws.minio.client()
    for key in ("set/a", "set-private/a", "single"):
        root.put_object(Bucket=data, Key=key, Body=b"x")
    run = rehearse(inputs={"folder": f"s3://{data}/set", "file": f"s3://{data}/single"})
    s3 = s3_as(launched(aws, run)[0], aws.minio.endpoint)
    bucket, own = run.plan.storage.bucket, f"team/runs/{run.record.run_id}"
    root.put_object(Bucket=bucket, Key=f"{own}-2/run.json", Body=b"x")

    def status(operation, bucket, key):
        try:
            return operation(Bucket=bucket, Key=key)["ResponseMetadata"]["HTTPStatusCode"]
        except ClientError as error:
            return error.response["ResponseMetadata"]["HTTPStatusCode"]

    reads = [(bucket, f"{own}/run.json"), (bucket, f"{own}/missing"), (bucket, f"{own}-2/run.json")]
    reads += [(data, "set/a"), (data, "single"), (data, "set-private/a")]
    assert [status(s3.get_object, *place) for place in reads] == [200, 404, 403, 200, 200, 403]
    writes = [(bucket, f"{own}/new"), (bucket, f"{own}-2/new"), (bucket, "team/names/new"), (data, "set/new")]
    assert [status(s3.put_object, *place) for place in writes] == [200, 403, 403, 403]


def test_a_dollar_sign_in_a_prefix_stays_text_in_the_policy(aws, rehearse, job):
    launched(aws, rehearse(storage=job["storage"]["url"] + "$1"))
    assert "/team${$}1/runs/" in aws.seen("PutRolePolicy")[0].params["PolicyDocument"]


def test_another_s3_service_needs_the_machines_own_keys_and_its_role_gets_no_s3(
    aws, rehearse, job, monkeypatch
):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    storage = job["storage"] | {"endpoint": aws.minio.endpoint}
    with pytest.raises(UsageError, match="DAYFLY_MACHINE_S3_ACCESS_KEY_ID"):
        rehearse(storage=storage)
    key_id, secret = aws.minio.new_user(storage["url"].split("/")[2])
    monkeypatch.setenv("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", key_id)
    monkeypatch.setenv("DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY", secret)
    vm, _ = launched(aws, rehearse(storage=storage))
    assert "s3:" not in aws.seen("PutRolePolicy")[0].params["PolicyDocument"]
    script = "".join(check_user_data(vm.user_data))
    assert '"kind": "keys"' in script and secret not in script
