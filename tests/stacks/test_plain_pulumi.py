"""`pulumi` itself, with no dayfly command in the way."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dayfly.record import stores
from dayfly.stacks.attempts.inventory import inventory_of
from tests.harness import SAVE_ON_TERM, dayfly, log_of, wait_for
from tests.tools import ROOT

pytestmark = [pytest.mark.engine, pytest.mark.slow]
UP, DESTROY = (("up", "--yes", "--skip-preview"), ("destroy", "--yes", "--skip-preview"))


@pytest.fixture(autouse=True)
def backend(tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")


def pulumi(*arguments, fails=False):
    done = subprocess.run(["pulumi", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stdout


def outputs():
    return json.loads(pulumi("stack", "output", "--json"))


def test_an_init_folder_previews_trains_once_and_leaves_a_receipt(workdir, home):
    dayfly("init")
    pulumi("stack", "init", "demo")
    pulumi("config", "set", "--path", 'set["options.local.rate"]', "36")
    shown = pulumi("preview")
    assert all(part in shown for part in ("local:Instance", "local:OsVolume", "local:StartupScript"))
    assert "worst case $6.00" in shown and re.search(r"status *: output<", shown) and not home.exists()
    pulumi(*UP)
    first = outputs()
    assert (first["status"], first["artifacts"][0]["path"]) == ("succeeded", "model.json")
    dayfly("fetch", "demo", "out")
    pulumi("config", "set", "ignore_changes", "code")
    (workdir / "notes.txt").touch()
    pulumi(*UP)
    assert outputs() == first and log_of(stores.find("demo")).count("step 200") == 1
    pulumi("config", "set", "--secret", "--path", 'set["env.PIN"]', "123456789")
    assert "`set` holds a secret" in pulumi("preview", fails=True)
    pulumi(*DESTROY)
    assert json.loads((home / "storage/runs/demo/receipt.json").read_text())["cost"] == first["cost"]


def test_the_repositorys_project_is_destroyed_in_mid_run_and_its_stack_used_again(workdir, home, tmp_path):
    for name in ("Pulumi.yaml", "__main__.py"):  # a copy, so that no stack file lands in the checkout
        shutil.copy(ROOT / name, workdir)
    (workdir / ".venv").symlink_to(sys.prefix)
    run = f"{SAVE_ON_TERM}; echo ready; [ -e {tmp_path}/go ] || sleep 600"
    (workdir / "job.json").write_text(json.dumps({"provider": "local", "run": run}))
    pulumi("stack", "init", "demo")
    pulumi("config", "set", "job", "job.json")

    waiting = subprocess.Popen(["pulumi", *UP], start_new_session=True, stdout=subprocess.DEVNULL)
    wait_for((home / "storage/runs/demo/attempts/1/declared.json").exists)
    wait_for(lambda: "ready" in log_of(stores.find("demo")))
    helpers = psutil.Process(waiting.pid).children()
    (program,) = (one for host in helpers for one in host.children() if "-exec" in str(one.cmdline()))
    os.killpg(waiting.pid, signal.SIGINT)
    waiting.wait(120)
    assert not psutil.wait_procs([*helpers, program], 60)[1]

    pulumi("config", "set", "wait", "false")
    pulumi(*UP)
    during = outputs()
    assert (during["status"], len(during["attempts"])) == ("running", 1)
    pulumi(*DESTROY)
    receipt = json.loads((home / "storage/runs/demo/receipt.json").read_text())
    assert (receipt["status"], receipt["artifacts"][0]["path"]) == ("cancelled", "saved")
    assert not list(home.glob("machines/*")) and log_of(stores.find("demo")).count("ready") == 1

    (tmp_path / "go").touch()
    pulumi("config", "rm", "wait")
    pulumi(*UP)
    assert (outputs()["run_id"], outputs()["status"]) == ("demo-2", "succeeded")
    pulumi(*DESTROY)


PIPELINE = """
import pulumi
from dayfly.stacks import TrainingJob
from tests.programs import Made

config = pulumi.Config()
shared = {"provider": "local", "workdir": "code", "storage": Made("bucket", config.require("folder")).value}
shared |= {"options": {"local": {"rate": 2}}, "limits": {"duration": "1h"}}
opts = pulumi.ResourceOptions(ignore_changes=config.get_object("ignored"))
job, secrets = shared | {"run": "sh train.sh"}, {"TOKEN": config.require_secret("token")}
train = TrainingJob("train", job, secrets=secrets, require_success=True, opts=opts)
run = "cp $DAYFLY_INPUT_DIR/model $DAYFLY_OUTPUT_DIR/score"
job = shared | {"run": run, "inputs": {"model": train.artifact("model")}}
evaluate = TrainingJob("evaluate", job, opts=opts)
Made("deploy", opts=pulumi.ResourceOptions(depends_on=[train]))
pulumi.export("score", evaluate.artifact("score"))
"""


def steps(*arguments):
    """What a preview would do, as `op Type name`, and all that it says."""
    shown = json.loads(pulumi("preview", "--json", *arguments))
    done = {f"{one['op']} {' '.join(re.split('::?', one['urn'])[-2:])}" for one in shown["steps"]}
    return done, "".join(one["message"] for one in shown.get("diagnostics", ()))


def test_a_pipeline_fails_before_its_dependants_and_is_replaced_once_its_code_is_mended(
    workdir, tmp_path, home, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    dayfly("init")
    (workdir / "__main__.py").write_text(PIPELINE)
    (script := workdir / "code/train.sh").parent.mkdir()
    script.write_text("exit 3")
    pulumi("stack", "init", "dev")
    pulumi(
        "config", "set-all", "--plaintext", f"folder={tmp_path}/bucket", "--secret", "token=the-secret-value"
    )
    done, said = steps()
    assert {"create Instance dev-train-1", "create Instance dev-evaluate-1"} < done
    assert "worst case $4.00" in said and not (tmp_path / "bucket").exists()

    shown = pulumi(*UP, fails=True)
    assert "did not succeed (failed: job_failed" in shown and "Traceback" not in shown
    assert "deploy" not in shown and not list(home.glob("machines/*"))

    script.write_text("echo ${#TOKEN} >$DAYFLY_OUTPUT_DIR/model")
    done, said = steps()
    assert {"replace Run train", "create Instance dev-train-2-1"} < done and "worst case $2.00" in said
    pulumi(*UP)
    assert Path(outputs()["score"]).read_text() == "16\n"

    script.write_text("exit 4")
    pulumi("config", "set", "--path", "ignored[0]", "code")
    assert not [step for step in steps()[0] if step.startswith(("create", "replace", "update"))]
    assert "replace Run train" in steps("--replace", "**dayfly:Run::train")[0]
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"the-secret" in file.read_bytes()]
    pulumi(*DESTROY)


TARGETED = """
import pulumi
from dayfly.components.local import TrainingMachine
from dayfly.stacks import TrainingJob

pulumi.ComponentResource("test:index:Other", "other")
TrainingMachine("box", {"script": "sleep 600", "duration": "1h"})
TrainingJob("train", {"provider": "local", "run": "true"})
"""


def test_an_update_that_targets_another_resource_leaves_jobs_and_machines_alone(workdir, home):
    dayfly("init")
    (workdir / "__main__.py").write_text(TARGETED)
    pulumi("stack", "init", "dev")
    pulumi(*UP, "--target", "**::other", "--target", "**:Stack::*")
    assert not home.exists()
    pulumi(*UP)
    pulumi(*UP, "--target", "**::other")
    assert len(list(home.glob("machines/*"))) == 1
    pulumi(*DESTROY)
    assert not list(home.glob("machines/*"))


def test_a_refresh_sees_a_reclaim_and_the_next_update_starts_one_other_machine(workdir, home):
    dayfly("init")
    (workdir / "job.yaml").write_text(
        "provider: local\nrun: '[ $DAYFLY_ATTEMPT${#PIN} = 29 ] || { echo ready; sleep 600; }'"
    )
    pulumi("stack", "init", "demo")
    pulumi("config", "set-all", "--path", "--plaintext", "wait=false", "--secret", "secrets.PIN=123456789")
    pulumi(*UP)
    record = stores.find("demo")
    wait_for(lambda: "ready" in log_of(record))
    leader = psutil.Process(int(outputs()["attempts"][0]["instance_id"]))
    leader.terminate()
    wait_for(lambda: inventory_of(record.requests()[0]).status_of(record.requests()[0]).state != "running")
    pulumi("refresh", "--yes", "--skip-preview")
    state = {
        one["type"].rpartition(":")[2]: one
        for one in json.loads(pulumi("stack", "export"))["deployment"]["resources"]
    }
    assert state["Instance"]["outputs"]["state"] == "stopped"
    assert (
        state["Result"]["outputs"].items()
        >= {"status": "interrupted", "reason": "provider_reclaimed"}.items()
    )
    pulumi("config", "rm", "wait")
    pulumi(*UP)
    assert (outputs()["status"], len(outputs()["attempts"])) == ("succeeded", 2)
    pulumi(*DESTROY)
    assert not list(home.glob("machines/*"))


def test_the_documented_program_works(workdir):
    dayfly("init")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide/pulumi.md").read_text(), re.DOTALL)
    (workdir / "__main__.py").write_text(examples[0])
    pulumi("stack", "init", "dev")
    pulumi(*UP)
    assert {job["run_id"]: job["status"] for job in outputs().values()} == {
        "dev-train": "succeeded",
        "dev-check": "succeeded",
    }
    pulumi(*DESTROY)
