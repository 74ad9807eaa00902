import json
import os
import re
import signal
from pathlib import Path

import pytest

from dayfly.cli.main import main
from dayfly.plan.receipt import exit_code
from tests.harness import Rehearsal, dayfly, wait_for
from tests.importers.conftest import SAMPLES, imported


@pytest.fixture
def command(project, capsys):
    def call(*arguments, expect=0):
        with pytest.raises(SystemExit) as done:
            main(list(arguments))
        printed = capsys.readouterr()
        assert done.value.code == expect, printed.err
        return printed

    return call


@pytest.mark.parametrize("tool", SAMPLES)
def test_the_printed_spec_is_valid_wherever_it_is_saved(command, tool, tmp_path):
    Path("task.yaml").write_text(SAMPLES[tool])
    printed = command("import", "task.yaml")
    (tmp_path / "job.yaml").write_text(printed.out)
    command("validate", str(tmp_path / "job.yaml"))
    assert "opens no ports" in printed.err
    assert all(f"# {line}\n" in printed.out for line in printed.err.splitlines())
    answer = json.loads(command("import", "task.yaml", "--json").out)
    assert (answer["format"], answer["yaml"], answer["spec"]["name"]) == (tool, printed.out, "tune-tickets")
    assert [note["kind"] for note in answer["notes"] if note["key"].endswith("ports")] == ["dropped"]
    assert "made-up" not in json.dumps(answer) + printed.err


def test_a_written_spec_has_relative_paths_and_replaces_nothing(command):
    Path("task.yaml").write_text(SAMPLES["skypilot"])
    command("import", "task.yaml", "-o", "data/job.yaml")
    assert "\nworkdir: ../code\n" in Path("data/job.yaml").read_text()
    command("validate", "data/job.yaml")
    assert "exists already" in command("import", "task.yaml", "-o", "task.yaml", expect=2).err
    assert Path("task.yaml").read_text() == SAMPLES["skypilot"]


def test_what_only_the_providers_know_is_listed(command):
    task = "commands: [x]\nresources: {gpu: L4}\nspot_policy: spot\nbackends: "
    Path("task.yaml").write_text(task + "[runpod, aws]")
    printed = command("import", "task.yaml")
    assert "provider: [aws]" in printed.out and "no spot machines on runpod" in printed.err
    Path("task.yaml").write_text(task + "[runpod]")
    assert "`dayfly validate` refuses this job: market" in command("import", "task.yaml").err


@pytest.mark.parametrize(
    ("task", "said"),
    [
        (
            "nodes: 2\nresources: {gpu: H100:8}\nbackends: [runpod, aws]",
            "cannot join several nodes on runpod",
        ),
        ("spot_policy: spot", "needs a GPU"),
    ],
)
def test_a_task_that_some_cloud_can_run_gives_a_valid_job(command, task, said):
    Path("task.yaml").write_text(f"commands: [x]\n{task}")
    assert said in command("import", "task.yaml", "-o", "job.yaml").err
    command("validate", "job.yaml")


@pytest.mark.slow
def test_a_trial_of_an_imported_task_passes_on_two_nodes(project):
    run = "echo $SKYPILOT_NODE_RANK $SKYPILOT_NODE_IPS | cat - rows/* >$DAYFLY_OUTPUT_DIR/seen; sleep 600"
    job = imported(json.dumps({"num_nodes": 2, "file_mounts": {"~/sky_workdir/rows": "data"}, "run": run}))
    Path("job.yaml").write_text(job.yaml + "trial: {enabled: true, cutoff: 2s}")
    receipt = Rehearsal("job.yaml").watch()
    assert exit_code(receipt) == 0 and "the trial has passed" in receipt.detail
    seen = {one.path: Path(one.url).read_text() for one in receipt.artifacts}
    assert seen == {
        name: f"{rank} 127.0.0.1 127.0.0.1\nrows\n" for rank, name in enumerate(("seen", "node-1/seen"))
    }


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize(
    ("tool", "trained", "seen"),
    [("skypilot", "3e-4 True 1\n", "ready\nrows\n"), ("dstack", "3e-4  1\n", "rows\n")],
    ids=SAMPLES,
)
def test_an_imported_task_runs(project, monkeypatch, tool, trained, seen):
    for name in ("HF_TOKEN", "WANDB_API_KEY", "JUDGE_LOGIN"):
        monkeypatch.setenv(name, f"value-of-{name}")
    Path("task.yaml").write_text(re.sub("(?<=[:=])/results", f"{Path.home()}/results", SAMPLES[tool]))
    Path("job.yaml").write_text(dayfly("import", "task.yaml").stdout)
    dayfly("run", "job.yaml", "--provider", "local", "--set", "regions=", "--yes", "--output", "got")
    assert Path("got/results/train.txt").read_text() == trained
    assert Path("got/results/seen.txt").read_text() == seen
    assert not [path for path in Path.home().rglob("*") if path.is_symlink()]


@pytest.mark.slow
def test_what_a_job_writes_to_any_mount_survives_a_reclaim(project):
    mounts = {"store": {"name": "my-own-bucket", "mode": "MOUNT"}, "~/shared": {"source": "data"}}
    run = """
    if [ "$DAYFLY_ATTEMPT" = 1 ]; then
      echo 500 >store/progress; echo more >>~/shared/rows.txt; echo new >~/shared/new; echo READY; sleep 600
    fi
    cat store/progress ~/shared/rows.txt ~/shared/new >"$DAYFLY_OUTPUT_DIR/seen"
    """
    (project / "data/untouched").write_text("large")
    imported(json.dumps({"workdir": "code", "file_mounts": mounts, "run": run}))
    job = Rehearsal("job.yaml")
    job.launch()
    wait_for(lambda: "READY" in job.log())
    os.kill(int(job.status().attempts[0].instance_id), signal.SIGTERM)
    receipt = job.watch()
    kept = {one.path: Path(one.url).read_text() for one in receipt.artifacts}
    assert (receipt.status, len(receipt.attempts)) == ("succeeded", 2)
    assert kept.pop("seen") == "500\nrows\nmore\nnew\n"
    assert set(kept) == {"store/progress", "workdir/.mounts/shared/rows.txt", "workdir/.mounts/shared/new"}
    assert (project / "data/rows.txt").read_text() == "rows\n"
