"""`pulumi` itself, with no dayfly command in the way."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from dayfly.record import stores
from tests.harness import SAVE_ON_TERM, dayfly, log_of, wait_for
from tests.tools import ROOT

pytestmark = [pytest.mark.engine, pytest.mark.slow]
UP, DESTROY = (("up", "--yes", "--skip-preview"), ("destroy", "--yes", "--skip-preview"))


@pytest.fixture(autouse=True)
def backend(tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")


def pulumi(*arguments):
    done = subprocess.run(["pulumi", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def outputs():
    return json.loads(pulumi("stack", "output", "--json"))


def test_an_init_folder_previews_trains_once_and_leaves_a_receipt(workdir, home):
    dayfly("init")
    pulumi("stack", "init", "demo")
    pulumi("config", "set", "--path", 'set["options.local.rate"]', "36")
    shown = pulumi("preview")
    assert all(part in shown for part in ("local:Instance", "local:OsVolume", "local:StartupScript"))
    assert 'worst_case_usd: "6.0000"' in shown and not home.exists()
    pulumi(*UP)
    first = outputs()
    assert (first["status"], first["artifacts"][0]["path"]) == ("succeeded", "model.json")
    dayfly("fetch", "demo", "out")
    pulumi(*UP)
    assert outputs() == first and log_of(stores.find("demo")).count("step 200") == 1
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
    os.killpg(waiting.pid, signal.SIGINT)
    waiting.wait(120)
    assert not psutil.wait_procs(helpers, 60)[1]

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


def test_the_documented_program_works(workdir):
    dayfly("init")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide/pulumi.md").read_text(), re.DOTALL)
    (workdir / "__main__.py").write_text(examples[0])
    pulumi("stack", "init", "dev")
    pulumi(*UP)
    assert [(job["run_id"], job["status"]) for job in outputs().values()] == [
        ("dev-fast", "succeeded"),
        ("dev-slow", "succeeded"),
    ]
    pulumi(*DESTROY)
