"""Records, checkpoints and open stacks that a release made still open, resume and are destroyed.

Only the command is used, and each answer is held against the one that the release gave.
"""

import shutil

import pytest

from tests.harness import dayfly
from tests.record.format_1_runs.homes import CLOSED, contents, found_by_job, outcome, unpack

pytestmark = pytest.mark.usefixtures("workdir")
each_closed_run = pytest.mark.parametrize("run", CLOSED)


def known_part(answer, released):
    """Later releases may add JSON keys, but change or drop none."""
    if isinstance(answer, dict) and isinstance(released, dict):
        return {key: known_part(answer[key], released[key]) for key in released if key in answer}
    if isinstance(answer, list) and isinstance(released, list) and len(answer) == len(released):
        return list(map(known_part, answer, released))
    return answer


def assert_answers(released, *command):
    assert known_part(dayfly(*command, "--json").json, released) == released


@pytest.fixture
def fetched(tmp_path_factory):
    def fetch(run, *flags):
        folder = tmp_path_factory.mktemp("fetched")
        dayfly("fetch", run, folder, *flags)
        return contents(folder)

    return fetch


def assert_nothing_left(home, run):
    for pattern in ("machines/*", "kept/*", "state/.pulumi/stacks/*/*.json", "storage/names/*"):
        assert list(home.glob(pattern)) == []
    record = home / "storage" / "runs" / run
    assert (record / "closed.json").exists() and not (record / "secrets.bin").exists()


@pytest.mark.parametrize("command", ["ls", "cost"])
def test_closed_runs_are_listed_and_counted_as_before(home, command):
    assert_answers(unpack("closed", home)[command], command)


@pytest.mark.slow
@each_closed_run
def test_a_closed_run_gives_the_same_receipt_log_and_files(home, fetched, run):
    released = unpack("closed", home)[run]
    assert_answers(released["status"], "status", run)
    assert dayfly("logs", run).stdout == released["logs"]
    assert fetched(run) == released["artifacts"]
    assert fetched(run, "--checkpoints") == released["checkpoints"]


@pytest.mark.slow
@each_closed_run
def test_its_checkpoints_can_be_deleted_alone(home, fetched, run):
    released = unpack("closed", home)[run]
    assert_answers(released["rm"], "rm", run, "--checkpoints-only")
    assert_answers(released["status_after_rm"], "status", run)
    stored = home.glob(f"storage/runs/{run}/attempts/*/checkpoints/**/*")
    assert [path for path in stored if path.is_file()] == []
    assert (fetched(run, "--checkpoints"), fetched(run)) == ({}, released["artifacts"])
    assert "has no" in dayfly("resume", run, "--yes", expect=2).stderr


@pytest.mark.engine
@pytest.mark.slow
@each_closed_run
def test_a_job_that_resumes_it_finds_the_same_checkpoints(home, tmp_path, run):
    released = unpack("closed", home)[run]
    dayfly("resume", run, "--set", "run=sh look.sh", "--yes", "--output", tmp_path / "out")
    assert found_by_job(tmp_path / "out") == released["found"]


@pytest.mark.engine
@pytest.mark.slow
def test_an_open_run_whose_machine_was_lost_goes_on_with_its_own_agent(home, tmp_path, fetched):
    released = unpack("open", home)
    assert outcome(dayfly("status", "open", "--json").json) == released["status"]
    assert dayfly("logs", "open").stdout == released["logs"]
    assert fetched("open", "--checkpoints") == released["checkpoints"]
    receipt = dayfly("watch", "open", "--output", tmp_path / "out", "--json").json
    assert receipt["status"] == "succeeded" and outcome(receipt) == released["watch"]
    assert found_by_job(tmp_path / "out") == released["found"]
    assert fetched("open", "--checkpoints") == released["checkpoints_after"]
    assert_nothing_left(home, "open")


@pytest.mark.engine
@pytest.mark.slow
def test_an_open_run_is_destroyed_and_keeps_its_checkpoints(home, fetched):
    released = unpack("open", home)
    assert outcome(dayfly("destroy", "open", "--json").json) == released["destroy"]
    assert_nothing_left(home, "open")
    assert fetched("open", "--checkpoints") == released["checkpoints"]


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize("way", ["helper", "from"])
def test_a_kept_volume_is_recovered(home, tmp_path, fetched, way):
    released, flags = unpack("kept", home)[way], ()
    if way == "from":
        flags = "--from", shutil.copytree(home / "kept" / "kept", tmp_path / "copy", symlinks=True)
    assert outcome(dayfly("status", "kept", "--json", expect=5).json) == released["status"]
    receipt = dayfly("recover", "kept", *flags, "--yes", "--json").json
    assert receipt["status"] == "succeeded" and outcome(receipt) == released["recover"]
    assert fetched("kept") == released["artifacts"]
    assert fetched("kept", "--checkpoints") == released["checkpoints"]
    assert_nothing_left(home, "kept")
