"""The command on a failed run's receipt."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

from dayfly.cli import options
from dayfly.cli.views.advice import what_next
from dayfly.record import formats
from dayfly.record.formats import Owner
from dayfly.record.run_record import CLOSED, INPUTS, RUN, RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Index, Snapshot
from dayfly.record.snapshots.trees import Entry
from dayfly.record.store import Store
from dayfly.record.stores import local_default
from dayfly.stacks.prepare.upload import Contents
from tests.cli.test_commands import cli as cli
from tests.harness import Rehearsal
from tests.trainer.machine import OLD

pytestmark = pytest.mark.usefixtures("workdir")
FILE = {"provider": "local", "run": "python train.py", "limits": {"budget": 5, "price": 2}}
RECEIPT = OLD.final_receipt()
TOKEN = "hf_" + "IFmhszwIgIZpLxsonVarGwwRANSkOgSRvs"


@pytest.fixture(autouse=True)
def flags(monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    for name, value in vars(options.Flags()).items():
        monkeypatch.setattr(options.flags, name, value)
    return options.flags


def advice(*arguments, **settings):
    lines = whole_advice(*arguments, **settings).splitlines()
    return [line.partition(": dayfly ")[2] for line in lines if ": dayfly " in line][-1]


def whole_advice(reason, saved=None, job="job.json", overrides=None, has_code=True, env="", file=FILE):
    """As a later command prints it. A list as the `job` is the words after `--`."""
    Path("job.json").write_text(json.dumps(file))
    Path("vars.env").write_text(env)
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(options.flags, "env_files", ["vars.env"] if env else []),
    ):
        path, words = (None, job) if isinstance(job, list) else (job, ())
        loaded = options.load_job(path, overrides or {}, words)
        env_files = Contents(loaded.spec).env_files
    record = RunRecord(Store(local_default()), "old")
    owner = Owner(project="p", stack="old", name="old", managed=True)
    run = {"spec": loaded.spec, "source": loaded.source, "policies": loaded.policies, "owner": owner}
    record.write(RUN, OLD.run.model_copy(update=run | {"format": formats.FORMAT, "env_files": env_files}))
    for name in (CLOSED, INPUTS, *([OLD.run.workdir.path] if has_code else [])):
        record.stamp(name)
    if saved:
        tree = trees.Tree(files=1, bytes=1, inline=tuple(trees.lines_of([Entry(saved, bytes=1)])))
        snapshot = Snapshot(number=1, time=formats.now(), attempt_id=0, save=1, trees=(tree,))
        index.commit(record, 0, Index(snapshots=(snapshot,)))
    ending = {"status": "failed" if reason else "cancelled", "reason": reason, "leftovers": ()}
    return what_next(record, RECEIPT.model_copy(update=ending))


@pytest.mark.parametrize(
    ("reason", "saved", "command"),
    [
        ("job_failed", "work/out/w.pt", "run job.json --from old"),
        ("job_failed", "work/train.log", "run job.json"),
        ("setup_failed", None, "run job.json"),
        ("budget_exceeded", "checkpoints/w", "resume old --set limits.budget=10"),
        ("stalled", None, "rerun old --set limits.stall=1h"),
        ("machine_lost", "checkpoints/w", "resume old"),
        (None, "checkpoints/w", "resume old"),
        ("capacity_unavailable", None, "rerun old"),
    ],
)
def test_each_ending_has_its_command(reason, saved, command):
    assert advice(reason, saved) == command


def test_a_run_without_stored_code_is_launched_from_its_file():
    assert advice("price_limit", has_code=False) == "run job.json --set limits.price=4"


def test_a_limit_is_raised_only_as_far_as_the_policy_allows():
    Path("dayfly-policy.yaml").write_text("max_budget: 7")
    assert advice("budget_exceeded", "checkpoints/w") == "resume old --set limits.budget=7"


def test_the_flags_of_the_launch_are_repeated_but_no_value_that_may_be_a_secret():
    flags = {"provider": ["aws"], "gpu": ["L4", "H100"], "env.LR": "3e-4", "env.X": "f" * 32, "args": ["a b"]}
    assert advice("job_failed", overrides=flags) == (
        """run job.json --provider aws --gpu L4:1,H100:1 --set env.LR=3e-4 --set env.X="${X:?}" -- 'a b'"""
    )


@pytest.mark.parametrize(
    ("overrides", "given"),
    [
        ({}, ""),
        ({"setup": "a\nb"}, r"--set $'setup=a\nb' "),
        ({"limits.hold": "15m", "gpu": ["L4"]}, "--gpu L4:1 --hold 15m "),
        ({"gpu": ["L4"], "provider": ["local"]}, "--provider local --gpu L4:1 "),
        ({"trial.enabled": True, "trial.duration": "5m"}, "--trial --set trial.duration=5m "),
    ],
)
def test_a_job_without_a_file_is_given_as_its_command_with_only_the_flags_that_were_typed(overrides, given):
    Path("requirements.txt").write_text("")
    words = ["python", "train.py", "--lr", "1"]
    assert advice("job_failed", "work/w", words, overrides) == f"run {given}--from old -- {' '.join(words)}"


@pytest.mark.parametrize(
    ("reason", "job", "command"),
    [
        ("job_failed", "job.json", "run job.json --set env.B=2 --env-file vars.env"),
        ("job_failed", ["a"], "run --set env.B=2 --env-file vars.env -- a"),
        ("machine_lost", "job.json", "rerun old --env-file vars.env"),
    ],
)
def test_an_env_file_is_named_and_its_variables_are_not(reason, job, command):
    env, file = f"LR=1e-4x\nB=1\nHF_TOKEN={TOKEN}", FILE | {"env": {"HF_TOKEN": "none"}}
    text = whole_advice(reason, None, job, {"env.B": "2"}, env=env, file=file)
    assert f": dayfly {command}" in [line[line.find(": ") :] for line in text.splitlines()]
    assert "export" not in text


@pytest.mark.parametrize("reason", ["job_failed", "machine_lost"])
@pytest.mark.parametrize("job", ["job.json", ["a"]])
def test_a_secret_that_was_typed_as_a_flag_is_to_be_exported(reason, job):
    text = whole_advice(reason, None, job, {"env.HF_TOKEN": TOKEN})
    assert "Before that: export HF_TOKEN=..." in text.splitlines() and TOKEN not in text


def test_a_secret_in_the_jobs_file_needs_no_export():
    assert "export" not in whole_advice("machine_lost", file=FILE | {"env": {"HF_TOKEN": TOKEN}})


@pytest.mark.slow
def test_the_running_commands_flags_are_kept(cli):
    Rehearsal({"provider": "local", "run": "false", "limits": {"duration": "1h"}}, name="old").watch()
    assert "--output 'my dir' -- false" in cli("watch", "old", "-o", "my dir", expect=1).out
    offered = cli("rerun", "old", "--set", "limits.duration=2h", expect=2).out
    assert "--set limits.duration=2h" in offered and "duration=1h" not in offered
