"""A repository that has no spec: `dayfly init`, and a command after `--`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dayfly.cli.repository import entry_points
from tests.cli.test_commands import cli as cli
from tests.cli.test_preview import write
from tests.harness import Rehearsal

pytestmark = pytest.mark.usefixtures("workdir")
MAIN = "if __name__ == '__main__':\n    print('trained')\n"
PROJECT = '[project]\nname = "my-lib"\nversion = "1"\n'
HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
TRAINS = "def step(loss): loss.backward()\n"
EXTRAS = "[project.optional-dependencies]\ntrain = []\ndocs = []\n"
NEEDS = 'dependencies = ["torch"]\n'


def spec_of(cli, *arguments):
    return cli("validate", "--json", *arguments).json


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "run"),
    [
        ({"train.py": MAIN, "main.py": MAIN}, "python train.py"),
        ({"train.py": "def fit(): ...", "main.py": MAIN}, "python main.py"),
        ({"fit it.py": "print('trained')", "tests/train.py": MAIN}, "python 'fit it.py'"),
        (
            {"scripts/train.py": "import lib\n" + MAIN, "lib.py": "", "main.py": MAIN},
            "python scripts/train.py",
        ),
        ({"src/lib/train.py": "from . import a\n" + MAIN, "src/lib/a.py": ""}, "python -m lib.train"),
        ({"src/train.py": "from src import a\n" + MAIN, "src/a.py": ""}, "python src/train.py"),
        ({"lib/__main__.py": MAIN, "lib/__init__.py": "", "lib/train.py": ""}, "python -m lib"),
        ({"a/train.py": "import b\n" + MAIN, "a/b.py": "", "a/__init__.py": ""}, "python a/train.py"),
        ({"train.sh": "echo trained", "old/train.py": MAIN, ".gitignore": "old/"}, "bash train.sh"),
    ],
)
def test_init_finds_an_entry_point_that_runs_and_adds_no_example(cli, files, run):
    write(files)
    assert run in cli("init").out
    spec = spec_of(cli, "job.yaml")
    assert (spec["run"], spec["setup"]) == (run, None)
    assert Path("train.py").exists() == ("train.py" in files)
    assert all(Path(name).read_text() == text for name, text in files.items())
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", **spec["env"]}
    assert subprocess.check_output(["bash", "-c", run], env=env) == b"trained\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "setup", "env"),
    [
        ({"requirements.txt": "", "pyproject.toml": "[tool.ruff]"}, "pip install -r requirements.txt", {}),
        ({"requirements.txt": "", ".gitignore": "*.txt"}, "pip install -r requirements.txt", {}),
        ({"pyproject.toml": "[tool.ruff]"}, None, {}),
        (
            {"requirements.txt": "-r more/a.txt", "more/a.txt": "", ".gitignore": "*.txt"},
            "pip install -r requirements.txt",
            {},
        ),
        ({"pyproject.toml": PROJECT + EXTRAS, "src/lib/__init__.py": ""}, "pip install -e '.[train]'", {}),
        ({"pyproject.toml": PROJECT + EXTRAS + HATCH, "uv.lock": ""}, "uv sync --extra train", {}),
        ({"pyproject.toml": PROJECT + NEEDS}, "uv pip install -r pyproject.toml", {"PYTHONPATH": "."}),
        (
            {"pyproject.toml": PROJECT + NEEDS + HATCH},
            "uv pip install -r pyproject.toml",
            {"PYTHONPATH": "."},
        ),
        ({"pyproject.toml": PROJECT + HATCH, "my_lib/__init__.py": ""}, "pip install -e .", {}),
        ({"pyproject.toml": PROJECT, "src/lib/__init__.py": ""}, "pip install -e .", {}),
        ({"pyproject.toml": PROJECT + HATCH, "uv.lock": "", "requirements.txt": ""}, "uv sync", {}),
        ({"pyproject.toml": PROJECT, "uv.lock": "", "src/a.py": ""}, "uv sync", {"PYTHONPATH": ".:src"}),
        (
            {"setup.py": "import setuptools", "requirements/base.txt": ""},
            "pip install -r requirements/base.txt\npip install -e .",
            {},
        ),
    ],
)
def test_init_finds_the_requirements_that_a_command_gets(cli, files, setup, env):
    write(files | {"train.py": MAIN})
    cli("init")
    for spec in (spec_of(cli, "job.yaml"), spec_of(cli, "--", "python", "train.py")):
        assert (spec["setup"], spec["env"]) == (setup, env)


@pytest.mark.slow
def test_init_takes_a_declared_program_and_the_python_that_is_required(cli):
    project = PROJECT + 'requires-python = ">=3.8,<3.10"\n[project.scripts]\nlib-train = "lib:main"\n'
    write({"pyproject.toml": project, "src/lib/__main__.py": MAIN, "environment.yml": ""})
    said = cli("init").out
    assert "also found: python -m lib" in said and "also found: environment.yml" in said
    spec = spec_of(cli, "job.yaml")
    assert (spec["run"], spec["python"]) == ("lib-train", "3.9")


@pytest.mark.slow
def test_init_asks_for_the_command_if_no_script_runs(cli, workdir):
    write({"model.py": "class Model: ..."})
    assert "-- python" in cli("init", expect=2).err
    assert [path.name for path in workdir.iterdir()] == ["model.py"]
    cli("init", "--", "python", "-c", "print('a: #b')")
    assert subprocess.getoutput(spec_of(cli, "job.yaml")["run"].replace("python", sys.executable)) == "a: #b"


@pytest.mark.slow
def test_init_leaves_other_tools_files_alone(cli):
    write({"job.yaml": "kind: Job", "Pulumi.yaml": "name: mine", "train.py": MAIN})
    assert "Next: dayfly run dayfly-job.yaml" in cli("init").out
    assert not Path("__main__.py").exists() and Path("job.yaml").read_text() == "kind: Job"
    assert spec_of(cli, "dayfly-job.yaml")["run"] == "python train.py"


@pytest.mark.parametrize(
    ("files", "run"),
    [
        ({"train_lib.py": "import logging\nlogging.basicConfig()", "main.py": MAIN}, "python main.py"),
        ({"prepare_train_data.py": MAIN, "main.py": MAIN}, "python main.py"),
        ({"data/split_train_test.py": MAIN, "a.py": MAIN, "run_clm.py": MAIN}, "python run_clm.py"),
        ({"main.py": MAIN, "lm.py": TRAINS + MAIN}, "python lm.py"),
        ({"main.py": "import lm\n" + MAIN, "lm.py": TRAINS + MAIN}, "python main.py"),
        ({"train.py": MAIN, "lm.py": TRAINS + MAIN}, "python train.py"),
        ({"train_and_eval.py": TRAINS + MAIN, "main.py": MAIN}, "python train_and_eval.py"),
        ({"a.py": MAIN, "b.py": "import torch\n" + MAIN}, "python b.py"),
        ({"train.py": "# /// script\n# dependencies = []\n# ///\n" + MAIN}, "uv run train.py"),
    ],
)
def test_the_script_that_trains_comes_first(workdir, files, run):
    write(files)
    assert entry_points.ranked(workdir, entry_points.code_in(workdir), {})[0].command == run


@pytest.mark.slow
def test_init_in_a_subfolder_says_how_to_use_the_repositorys_requirements(cli):
    write({".git/HEAD": "", "requirements.txt": "", "exp/a/train.py": MAIN})
    said = cli("init", "exp/a").out
    assert "../../requirements.txt" in said and "dayfly init . -- 'cd exp/a && python train.py'" in said


@pytest.mark.slow
def test_a_script_that_activates_the_projects_environment_gets_the_jobs(cli):
    script = 'set -e; before=$(which python); source .venv/bin/activate; [ $(which python) = "$before" ]'
    write({"train.sh": "bash inner.sh && echo 1 >model", "inner.sh": script})
    cli("init")
    assert Rehearsal("job.yaml", name="done").watch().status == "succeeded"
    cli("fetch", "done", "results")
    assert [path.name for path in Path("results/workdir").iterdir()] == ["model"]


def test_a_command_runs_here_unless_it_asks_for_a_gpu(cli):
    write({"train.py": MAIN, "requirements.txt": ""})
    spec = spec_of(cli, "--hold", "15m", "--", "python", "train.py")
    assert (spec["name"], spec["provider"], spec["limits"]["hold"]) == ("workdir", ["local"], "15m")
    plan = cli("preview", "--gpu", "H100", "--offline", "--", "python", "train.py", "--json").out
    assert "aws" in plan and "pip install -r requirements.txt" in plan and "python train.py --json" in plan


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        (["printf", "%s|", "a b", "", "$HOME", "*", "--", "&&"], "a b||$HOME|*|--|&&|"),
        (["printf", "%s|", "--to=$DAYFLY_OUTPUT_DIR/x y", "${DAYFLY_RESUMED:+--resume}"], "--to=/o ut/x y|"),
        (["A=x y", "printenv", "A"], "x y\n"),
        (["echo a && echo $DAYFLY_OUTPUT_DIR"], "a\n/o ut\n"),
    ],
)
def test_the_words_of_a_command_arrive(cli, words, printed):
    env = {"PATH": os.defpath, "DAYFLY_OUTPUT_DIR": "/o ut"}
    run = spec_of(cli, "--", *words)["run"]
    assert subprocess.check_output(["bash", "-c", run], env=env, text=True) == printed


@pytest.mark.parametrize(
    ("words", "run"),
    [
        (["--", "A=1", "DB_PASSWORD=x9 'Kq$7zP2w", "a", "B=2"], "A=1 a B=2"),
        (["--", "env", "A=$DAYFLY_RUN_ID", "DB_PASSWORD=x9 'Kq$7zP2w", "a"], 'env A="$DAYFLY_RUN_ID" a'),
        (["--", 'DB_PASSWORD="x9Kq7zP2w" API_KEY=$OTHER a && b'], "API_KEY=$OTHER a && b"),
        (["--set", "secrets=DB_PASSWORD", "--", "DB_PASSWORD=x9Kq7zP2w", "a"], "a"),
    ],
)
def test_a_credential_before_a_command_becomes_a_secret(cli, words, run):
    spec = spec_of(cli, *words)
    assert (spec["run"], spec["secrets"], spec["env"]) == (run, ["DB_PASSWORD"], {})


def test_words_after_a_job_replace_its_args_and_are_never_flags(cli):
    write({"job.yaml": "provider: local\nrun: echo\nargs: [old]"})
    assert spec_of(cli, "job.yaml")["args"] == ["old"]
    words = ["--gpu", "H100", "--help", "", "a, b", "--"]
    spec = spec_of(cli, "job.yaml", "--", *words)
    assert (spec["args"], spec["gpu"]) == (words, [])
    assert cli("validate", "no.yaml", "--", "--json", expect=2).out == ""


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run python train.py", "go after `--`"),
        ("up job.yaml --lr 3", "go after `--`"),
        ("preview bash train.py", "go after `--`"),
        ("run train.py", "`dayfly run -- python train.py`"),
        ("run -- --lr 3", "go before `--`"),
        ("run -- train.py", "`-- python train.py`"),
        ("run --hold soon -- true", "--hold: "),
    ],
)
def test_a_misplaced_word_gets_advice(cli, line, said):
    write({"train.py": MAIN, "job.yaml": "provider: local\nrun: echo"})
    assert said in cli(*line.split(), expect=2).err


def test_a_command_does_not_upload_the_home_folder(cli, workdir, monkeypatch):
    monkeypatch.setenv("HOME", str(workdir))
    assert "would upload all of" in cli("run", "--yes", "--", "true", expect=2).err


@pytest.mark.slow
def test_the_spec_that_init_writes_runs_as_it_is(cli):
    script = "import lib, os\nopen(os.environ['DAYFLY_METRICS_FILE'], 'a').write(lib.LINE)\n"
    line = json.dumps({"loss": 1}) + "\n"
    write(
        {"scripts/train.py": script, "src/lib/__init__.py": f"LINE = {line!r}", "requirements.txt": "click"}
    )
    cli("init")
    assert Rehearsal("job.yaml").watch().metrics == {"loss": 1}


@pytest.mark.parametrize("job", ["my job.json", "jobs", "mine.py", "mine.py:train"])
def test_a_job_may_follow_the_dashes_as_the_generated_workflows_have_it(cli, job):
    spec = '{"name": "mine", "provider": "local", "run": "true"}'
    script = "import dayfly\n@dayfly.training_job(provider='local')\ndef train(): ...\n"
    write({"my job.json": spec, "jobs/a.json": spec, "mine.py": script})
    assert cli("preview", "--offline", "--", job).out == cli("preview", "--offline", job).out
