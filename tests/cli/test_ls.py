"""The filters and the limit of `ls`."""

import os
from datetime import timedelta

import pytest

from dayfly.record import formats
from dayfly.record.formats import Leftover, Receipt
from dayfly.stacks import history
from tests.cli.test_commands import cli as cli
from tests.cli.test_cost import old as old
from tests.cli.test_cost import reopen
from tests.tools import ROOT

STORED = Receipt.model_validate_json((ROOT / "tests/record/format_1/runs/stored/receipt.json").read_bytes())
LEFTOVER = Leftover(provider="aws", kind="volume", id="vol-1", why="kept")


@pytest.fixture
def add(workdir):
    def add(run_id, days_ago, days_long=0.1, **changes):
        began = formats.now() - timedelta(days=days_ago)
        receipt = STORED.model_copy(update={"run_id": run_id, "created_at": began} | changes)
        (folder := workdir / "store/runs" / run_id).mkdir(parents=True)
        (folder / "receipt.json").write_text(receipt.model_dump_json())
        if not receipt.leftovers:
            (folder / "closed.json").touch()
            os.utime(folder / "closed.json", ((began + timedelta(days=days_long)).timestamp(),) * 2)

    return add


@pytest.fixture
def ls(cli):
    return lambda *arguments, **options: cli("ls", "--storage", "store", *arguments, **options)


@pytest.fixture
def many(add, old):
    for days in range(1, 26):
        add(f"done-{days}", days)
    add("long", 40, days_long=39.5)
    add("leaky", 50, leftovers=(LEFTOVER,))
    reopen(old("waiting"))


def ids(printed):
    return [line.split()[0] for line in printed.out.splitlines()[1:] if "more run" not in line]


@pytest.mark.usefixtures("many")
def test_the_default_limit_never_hides_an_open_run_and_json_has_all(ls):
    printed = ls()
    assert ids(printed) == [*(f"done-{days}" for days in range(1, 21)), "leaky", "waiting"]
    assert printed.out.endswith("6 more runs. --all lists every run.\n")
    assert len(ls("--json").json) == len(ids(ls("--all"))) == 28
    assert ids(ls("--status", "open")) == ["leaky", "waiting"]


@pytest.mark.usefixtures("many")
def test_a_given_limit_is_exact_and_reads_few_closed_runs(ls, monkeypatch):
    read, from_folder = [], history._from_folder
    monkeypatch.setattr(history, "_from_folder", lambda one: read.append(one.run_id) or from_folder(one))
    printed = ls("--limit", 2, "--json")
    assert [one["run_id"] for one in printed.json] == ["done-1", "done-2"]
    assert "26 more runs, 2 of them open" in printed.err
    assert sorted(read) == ["done-1", "done-2", "done-3", "leaky", "long", "waiting"]


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ("--status failed", "tune-b"),
        ("--status FAILED,cancelled", "tune-b eval-c"),
        ("--name tune", "tune-a tune-b"),
        ("--name *-c", "eval-c"),
        ("--tag team", "tune-a tune-b"),
        ("--tag team=speech --tag big", "tune-b"),
        ("--provider aws", "eval-c"),
        ("--since 3d", "tune-a tune-b"),
        ("--since 3d --provider aws", ""),
    ],
)
def test_filters(add, ls, arguments, found):
    on_aws = (STORED.attempts[0].model_copy(update={"provider": "aws"}),)
    add("tune-a", 1, name="tune", status="succeeded", tags={"team": "vision"})
    add("tune-b", 2, name="tune", status="failed", tags={"team": "speech", "big": "true"})
    add("eval-c", 9, name="eval", status="cancelled", tags={}, attempts=on_aws)
    assert ids(ls(*arguments.split())) == found.split()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--status faild", "Did you mean `failed`?"),
        ("--provider azure", "Choose from"),
        ("--tag =a", "names no tag"),
        ("--since yesterday", "not a date"),
        ("--limit 3 --all", "exclude each other"),
    ],
)
def test_a_bad_filter_is_explained(ls, arguments, said):
    assert said in ls(*arguments.split(), expect=2).err
