"""What a job uploads: `preview --files`, and earlier runs' artifacts."""

import shutil
from pathlib import Path

import pytest

from dayfly.record import bundle, fetched_files
from tests.cli.test_commands import cli as cli
from tests.cli.test_preview import write
from tests.harness import Rehearsal

pytestmark = pytest.mark.usefixtures("workdir")
FETCHED = "fetched from an earlier run"


def listed(cli, *arguments):
    shown = cli("preview", "--files", "--json", *arguments).json
    return [one["path"] for one in shown["files"]], {one["path"]: one["reason"] for one in shown["left_out"]}


def fetch(folder, files):
    with fetched_files.remembered(Path(folder)):
        write({f"{folder}/{name}": text for name, text in files.items()})


def test_each_thing_that_is_left_out_has_its_reason_and_no_account_is_needed(cli, workdir, home):
    write({".git/HEAD": "", ".gitignore": "# big\n\n*.pt\n", "job/a/.dayflyignore": "logs/\n"})
    write({"job/job.yaml": "gpu: H100\nrun: python lost.py\ninputs: {rows: data}", "job/data/a": "123"})
    write({f"job/{name}": "12345" for name in ("a/m.pt", "a/logs/1", "a/logs/2", ".env", "e/pyvenv.cfg")})
    (workdir / "job/gone").symlink_to("nowhere")
    assert listed(cli, "job/job.yaml") == (
        ["a/.dayflyignore", "job.yaml"],
        {
            ".env": "credentials, by its name",
            "a/logs/": "ignored by `logs/` in a/.dayflyignore:1",
            "a/m.pt": "ignored by `*.pt` in ../.gitignore:3",
            "data/": "the input `rows`, which the job finds in $DAYFLY_INPUT_DIR",
            "e/": "a Python environment",
            "gone": "a broken link or a loop",
        },
    )
    assert "10 B  a/logs/" in cli("preview", "job/job.yaml", "--files").out
    assert not home.exists()


def test_with_no_job_the_folders_own_spec_is_used_if_it_has_one(cli):
    write({"job.yaml": "kind: Job", "data/a": "1"})
    assert listed(cli) == (["data/a", "job.yaml"], {})
    write({"job.yaml": "provider: local\nrun: a\ninputs: {rows: data}"})
    assert listed(cli)[0] == ["job.yaml"]


def test_a_workdir_over_the_limit_is_listed_with_its_largest_parts(cli, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_BYTES", 10)
    write({"a.py": "1", "data/x": "1234567", "data/y": "1234567"})
    assert "--files" in cli("preview", "--", "true", expect=2).err
    assert "The largest: data/ (14 B, 2 files), a.py" in cli("preview", "--files", "--", "true").out


def test_what_was_fetched_is_left_out_and_the_users_own_files_are_not(cli):
    fetch("results", {"model": "1", "workdir/log": "1"})
    assert listed(cli) == ([], {"results/": FETCHED})
    write({"results/plot.py": "mine", "results/model": "edited"})
    fetch("results", {"workdir/more": "1"})
    assert listed(cli) == (["results/model", "results/plot.py"], {"results/workdir/": FETCHED})
    shutil.rmtree("results")
    write({"results/workdir/log": "mine"})
    assert listed(cli) == (["results/workdir/log"], {})


def test_a_fetch_into_the_workdir_itself_leaves_nothing_out(cli):
    fetch(".", {"model": "1"})
    assert listed(cli) == (["model"], {})


def test_what_was_fetched_goes_if_it_is_asked_for_or_the_job_reads_it(cli):
    fetch("results", {"model": "1"})
    assert listed(cli, "--", "evaluate", "--model=./results/model")[0] == ["results/model"]
    assert listed(cli, "--set", "env.MODEL=results", "--", "true")[0] == ["results/model"]
    assert listed(cli, "--", "train", "--output_dir", "results", "results.csv")[0] == []
    write({".dayflyignore": "!results/"})
    assert listed(cli)[0] == [".dayflyignore", "results/model"]


@pytest.mark.slow
def test_the_next_plan_leaves_out_what_a_run_brought_back_and_shows_its_command(cli):
    Rehearsal({"provider": "local", "run": "echo 1 >model"}, name="done").watch()
    cli("fetch", "done", "results")
    plan = cli("preview", "--", "echo", "again").out
    assert Path("results/workdir/model").exists() and "0 files" in plan
    assert "`!results/`" in plan and "echo again" in plan
