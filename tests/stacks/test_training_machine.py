"""`TrainingMachine`. What every provider must do for it is in the contract suite."""

import base64
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pulumi
import pytest
from pulumi import dynamic

from dayfly.components import aws, digitalocean, local, ssh
from dayfly.components.local.machine import OsVolumeProvider
from dayfly.components.machine import FixedProvider
from tests.clouds.digitalocean.plugin import DigitalOceanPlugin
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.components.contract_suite import Box
from tests.harness import wait_for
from tests.programs import declared_by

pytestmark = pytest.mark.usefixtures("workdir")
SLEEPS = {"script": "sleep 600", "duration": "1h"}
LARGE = "# " + base64.b64encode(os.urandom(20_000)).decode()


class EchoProvider(FixedProvider):
    def create(self, props):
        return dynamic.CreateResult("echo", props)


class Echo(dynamic.Resource):
    def __init__(self, name, text="", opts=None):
        super().__init__(EchoProvider(), name, {"text": text}, opts)


@pytest.fixture
def stack():
    yield (stack := Stack())
    stack.destroy()


def console_of_ended(home):
    (folder,) = home.glob("machines/*")
    wait_for((folder / "ended").exists)
    return (folder / "console.log").read_text()


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        (
            ["cat <<'E'", "it's {{ a }} $HOME é\\n", "DAYFLY_END", "E"],
            "it's {{ a }} $HOME é\\n\nDAYFLY_END\n",
        ),
        (f"#!{sys.executable}\nprint(6 * 7)", "42\ndayfly: the script has ended with status 0\n"),
        ("(exit 3) | cat\necho too far", "dayfly: the script has ended with status 3\n"),
    ],
)
def test_the_script_runs_as_written_and_its_end_ends_the_machine(stack, home, script, printed):
    stack.up(lambda: local.TrainingMachine("box", local.TrainingMachineArgs(script=script, duration="1h")))
    assert console_of_ended(home).startswith(printed)
    assert not list(home.glob("machines/*/boot.json")) and not (home / "storage").exists()


def test_a_dependant_waits_for_the_machine_and_the_machine_for_its_outputs(stack):
    def program():
        text = Echo("first", "600").id.apply(lambda _: "sleep 600")
        args = {"script": text, "duration": "1h", "tags": {"note": text}, "options": {"rate": 2}}
        machine = local.TrainingMachine("box", args)
        Echo("last", machine.price, pulumi.ResourceOptions(depends_on=[machine]))

    previewed = {resource.type.rpartition(":")[2]: resource for resource in stack.preview(program)}
    assert "Instance" in previewed and previewed["Resource"].inputs["text"] == 2
    stack.up(program)
    created = [resource.name for _, resource in stack.steps]
    assert (created[0], created[-1]) == ("first", "last")


def test_a_failed_launch_is_removed_before_the_next_one_which_then_stays(home):
    box = Box(SimpleNamespace(job={"provider": "local"}, plugins=(), config=None))
    box.fail_and_lose_track()
    (lost,) = home.glob("machines/*")
    real, seen = OsVolumeProvider.create, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OsVolumeProvider, "create", lambda *given: seen.append(lost.exists()) or real(*given))
        outputs = box.up()
    steps = list(box.stack.steps)
    assert (seen, box.up(), box.stack.steps) == ([False], outputs, steps)
    box.stack.destroy()
    assert not list(home.glob("machines/*"))


def test_a_secret_stays_secret_in_the_state_or_is_refused(stack):
    secret = pulumi.Output.secret
    with pytest.raises(pulumi.RunError, match="`tags` is a secret"):
        stack.up(lambda: local.TrainingMachine("box", SLEEPS | {"tags": {"owner": secret("hunter2")}}))
    stack.up(lambda: local.TrainingMachine("box", SLEEPS | {"script": secret(": hunter2")}))
    holders = [
        (name, name in resource.secrets)
        for resource in stack.resources
        for name, value in (resource.inputs | resource.outputs).items()
        if "hunter2" in json.dumps(value)
    ]
    assert holders and [name for name, is_secret in holders if not is_secret] == []


def test_an_ignored_change_or_a_refused_one_leaves_the_machine_alone(stack, workdir):
    def program(opts=None, **changes):
        return lambda: local.TrainingMachine("box", SLEEPS | changes, opts)

    stack.up(program())
    steps = list(stack.steps)
    stack.up(program(pulumi.ResourceOptions(ignore_changes=["script"]), script="true"))
    (workdir / "dayfly-policy.yaml").write_text("max_duration: 10m")
    stack.up(program())
    with pytest.raises(StepFailed, match="duration is 2h, against `max_duration"):
        stack.up(program(duration="2h"))
    assert stack.steps == steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "changes", "message"),
    [
        (local, {"duraton": "1h"}, "Did you mean `duration`"),
        (local, {"duration": None}, "`duration` is missing"),
        (local, {"duration": "soon"}, "the machine `box`: duration: "),
        (local, {"script": " "}, "`script` is empty"),
        (local, {"script": "#!/bin/sh\r\ntrue"}, "Windows line endings"),
        (local, {"allow_unattended": "false"}, "True or False"),
        (ssh, {}, "options.host: this key is required"),
        (aws, {}, "`gpu` is missing"),
        (aws, {"gpu": "L4", "max_price": 0.01}, "over max_price of"),
        (aws, {"gpu": "L4", "script": LARGE}, "over the limit of 16,384\nShorten `script`"),
        (digitalocean, {"gpu": "H100", "disk": "1TB", "script": LARGE}, "over the limit of 16,384"),
    ],
)
def test_bad_arguments_are_refused_in_a_preview(provider, changes, message):
    with pytest.raises(pulumi.RunError, match=message):
        declared_by(lambda: provider.TrainingMachine("box", SLEEPS | changes), preview=True)


def test_what_sets_the_price_must_be_known(stack):
    with pytest.raises(pulumi.RunError, match="`duration` must be known"):
        stack.preview(lambda: local.TrainingMachine("box", SLEEPS | {"duration": Echo("first").id}))


def test_a_machine_that_cannot_end_its_bill_needs_consent():
    def preview(**more):
        args = SLEEPS | {"gpu": "H100"} | more
        return Stack(lambda: DigitalOceanPlugin(None)).preview(
            lambda: digitalocean.TrainingMachine("box", args)
        )

    with pytest.raises(StepFailed, match="cannot end its own bill without DAYFLY_MACHINE_DIGITALOCEAN_TOKEN"):
        preview()
    (rental,) = (one for one in preview(allow_unattended=True) if one.type.endswith("Rental"))
    assert "problem" not in rental.inputs


@pytest.mark.parametrize(
    "rule", ["providers: gcp", "gpus: H100", "max_price: 0.1", "max_budget: 0.5", "require_tags: team"]
)
def test_the_policy_applies(workdir, rule):
    (workdir / "dayfly-policy.yaml").write_text(rule)
    with pytest.raises(pulumi.RunError, match=f"against `{rule.partition(':')[0]}"):
        declared_by(lambda: aws.TrainingMachine("box", SLEEPS | {"gpu": "L4"}))


PROGRAM = """
import pulumi
from dayfly.components.local import TrainingMachine

script = ["trap '' TERM", "setsid sleep 600 &", "echo $! >pid", "echo ready", "sleep 600"]
args = {"script": script, "duration": pulumi.Config().require("duration"), "options": {"rate": 36}}
pulumi.export("price", TrainingMachine("box", args).price)
"""


@pytest.mark.engine
@pytest.mark.slow
def test_with_the_engine_it_is_replaced_old_one_first_and_ends_at_its_deadline(
    workdir, home, tmp_path, monkeypatch
):
    def run(*arguments):
        done = subprocess.run(
            ["pulumi", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    monkeypatch.setenv("PULUMI_BACKEND_URL", tmp_path.as_uri())
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")
    (workdir / "Pulumi.yaml").write_text("name: boxes\nruntime: python\n")
    (workdir / "__main__.py").write_text(PROGRAM)
    run("stack", "init", "dev")
    shown = run("up", "--yes", "--config", "duration=1h").partition("Updating")[0]
    assert "local:Instance box create" in shown and "$36.00 an hour, worst case $36.00" in shown

    steps = run("up", "--yes", "--skip-preview", "--config", "duration=5s")
    assert re.search(r"Teardown \S+ deleted.*Instance \S+ creating", steps, re.DOTALL)
    assert console_of_ended(home).startswith("ready\ndayfly: the deadline has passed\n")
    (pid,) = (int(file.read_text()) for file in home.glob("machines/*/work/pid"))
    wait_for(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    run("destroy", "--yes", "--skip-preview")
    assert not list(home.glob("machines/*"))
