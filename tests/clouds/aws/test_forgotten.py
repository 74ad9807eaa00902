"""EC2 forgets an instance and its tags an hour after its end. A right that needs a tag is then refused."""

import json

import pytest

from dayfly.components.aws.provider import PROVIDER
from dayfly.record.run_record import CLOSED
from dayfly.stacks.reporter import Clock
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.aws.wire import Call
from tests.clouds.kit.plugin import on_path
from tests.harness import dayfly


@pytest.mark.parametrize("market", ["on-demand", "spot"])
@pytest.mark.parametrize("plain_pulumi", [False, True])
def test_a_run_closes_the_next_morning(aws, rehearse, skipping_clock, market, plain_pulumi):
    run = rehearse(market=market, regions=["us-east-1"])
    run.launch()
    aws.vms[0].guest.poweroff()
    Clock().sleep(12 * 3600)
    run.engine.destroy() if plain_pulumi else run.destroy()
    assert (aws.vms[0].state, aws.contents(), aws.denied) == ("forgotten", [], [])
    assert run.record.has(CLOSED) and run.stack.resources == []


@pytest.mark.parametrize("action", ["DeleteVolume", "DeleteSecurityGroup", "DeleteKeyPair"])
def test_what_another_command_has_just_deleted_is_not_taken_for_a_missing_right(aws, rehearse, ssh, action):
    run, inventory = rehearse(ssh), PROVIDER.inventory()
    run.launch()
    aws.vms[0].instance.block_device_mapping["/dev/sda1"].delete_on_termination = False
    aws.vms[0].guest.poweroff()

    def delete_it_first(request):
        if Call.parse(request).action == action:
            aws._serve(request, "")
        return False

    aws.server.fault("POST", "", 500, when=delete_it_first)
    inventory.remove(run.request)
    inventory.remove_free_resources(run.request)
    assert (aws.contents(), aws.denied) == ([], [f"ec2:{action}"])


@pytest.mark.engine
@pytest.mark.slow
def test_a_stack_whose_state_would_terminate_the_instance_again_is_destroyed(aws, job, home, workdir):
    (workdir / "job.json").write_text(json.dumps(job | {"regions": ["us-east-1"]}))
    with on_path(lambda: AwsPlugin(aws), workdir.parent / "plugins"):
        run_id = dayfly("up", "job.json", "--yes", "--json").json["run_id"]
        (file,) = home.glob("state/.pulumi/stacks/*/*.json")
        state = json.loads(file.read_text())
        for resource in state["checkpoint"]["latest"]["resources"]:
            if resource["type"] == "aws:ec2/instance:Instance":
                resource.pop("deletedWith", None)  # as the first release declared it
        file.write_text(json.dumps(state))
        file.with_suffix(".json.attrs").unlink(missing_ok=True)
        aws.vms[0].guest.poweroff()
        aws.ec2.forget(aws.vms[0])
        receipt = dayfly("destroy", run_id, "--storage", job["storage"]["url"], "--json").json
    assert (receipt["leftovers"], aws.contents(), file.exists()) == ([], [], False)
    assert aws.denied == ["ec2:TerminateInstances"]
