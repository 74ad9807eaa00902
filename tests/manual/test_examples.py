"""The folder examples/."""

import json
import re
import runpy
import shutil
from pathlib import Path

import pytest

from dayfly.data.rows import Row
from dayfly.trainer.recipes.rewards import Reply, Rewards
from tests.cli.test_commands import cli as cli
from tests.tools import ROOT

pytestmark = pytest.mark.usefixtures("workdir")
EXAMPLES = ROOT / "examples"
# What takes an emulator or a model is run elsewhere.
RUN_BY = {
    "decorator": "tests/manual/test_examples.py",
    "gitlab": "tests/clouds/github/test_files.py",
    "grpo": "benchmarks/grpo.py",
    "pulumi": "tests/clouds/aws/test_example.py",
    "quickstart": "tests/recipes/test_sft.py",
    "smoke": "tests/clouds/smoke.py",
}


def test_every_example_has_something_that_runs_it():
    assert sorted(path.name for path in EXAMPLES.iterdir()) == list(RUN_BY)
    for name, file in RUN_BY.items():  # as a path: the table above must not count
        assert re.search(rf'(?i)examples(/|"? / "){name}\b', (ROOT / file).read_text()), name


@pytest.mark.parametrize("job", sorted(EXAMPLES.glob("*/job.yaml")), ids=lambda job: job.parent.name)
def test_a_job_is_priced_within_its_budget_and_its_rows_are_read(cli, job):
    budget = cli("validate", job, "--json").json["limits"]["budget"]
    assert (
        0 < float(cli("preview", job, "--offline", "--json").json["cost"]["worst_case_usd"]) <= float(budget)
    )


@pytest.mark.slow
@pytest.mark.usefixtures("no_engine")
def test_the_script_fits_its_line_as_a_job_and_by_itself(cli):
    shutil.copy(EXAMPLES / "decorator/my_job.py", ".")
    cli("run", "my_job.py", "--yes", "--output", "out")
    runpy.run_path("my_job.py", run_name="__main__")
    for file in ("out/model.json", "model.json"):
        assert json.loads(Path(file).read_text()) == pytest.approx({"slope": 3, "offset": 1}, abs=0.02)


def test_the_notes_are_those_that_their_script_writes():
    runpy.run_path(shutil.copy(EXAMPLES / "grpo/notes.py", "."), run_name="__main__")
    assert Path("notes.jsonl").read_text() == (EXAMPLES / "grpo/notes.jsonl").read_text()


def test_the_reward_leads_to_the_one_right_word():
    shutil.copy(EXAMPLES / "grpo/rewards.py", ".")
    row = Row(({"role": "user", "content": "Where?"},), "Oslo", columns={"answer": "Oslo"})
    replies = [Reply(row, text, []) for text in ("Oslo.", "Oslo, today", "To Oslo", "Rome", "")]
    scores = Rewards([{"function": "rewards.py:nearness"}]).score(replies, ["answer"], None)
    assert scores == {"nearness": [1, 0.75, 0.5, 0, 0]}
