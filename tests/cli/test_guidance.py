"""A user is told what is being waited for, and what to do after a failure."""

import os
import sys
from types import SimpleNamespace

import pytest

from dayfly.cli import terminal
from dayfly.cli.commands import watch
from dayfly.stacks.runs import loop
from tests.cli.test_commands import cli as cli
from tests.harness import Rehearsal, wait_for

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "advice"),
    [
        ({"run": "exit 3"}, "dayfly logs job"),
        ({"run": "sleep 600", "limits": {"duration": "4s"}}, "limits.duration"),
    ],
)
def test_a_failed_run_says_what_to_do_next(cli, job, advice):
    Rehearsal({"provider": "local", **job}, name="job").watch()
    assert advice in cli("status", "job").out


def test_a_long_wait_is_told_at_a_terminal_again_and_again(monkeypatch):
    said, (reader, writer) = [], os.openpty()
    monkeypatch.setattr(terminal, "say", lambda text, err: said.append(text))
    monkeypatch.setattr(terminal, "FIRST_REMINDER_SECONDS", 0)
    monkeypatch.setattr(terminal, "LATER_REMINDER_SECONDS", 0.01)
    with os.fdopen(reader), os.fdopen(writer, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        with terminal.waiting("asking"):
            wait_for(lambda: len(said) > 1)
    assert said[:2] == ["dayfly: asking", "dayfly: still asking"]


@pytest.mark.slow
def test_watching_all_says_which_runs_it_waits_for(cli, monkeypatch, tmp_path):
    job = Rehearsal(
        {"provider": "local", "run": f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"}, name="job"
    )
    job.launch()
    monkeypatch.setattr(loop, "stack_of", lambda *_: job.engine)
    monkeypatch.setattr(watch, "time", SimpleNamespace(sleep=lambda _: (tmp_path / "go").touch()))
    printed = cli("watch", "--all")
    assert "dayfly: watching job (" in printed.err and "succeeded" in printed.out
