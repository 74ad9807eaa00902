"""Reading a decorated script, and calling its function where dayfly is not installed."""

import os
import subprocess
import sys
import venv
from decimal import Decimal

import pytest

from dayfly import training_job
from dayfly.errors import UsageError
from dayfly.record import bundle
from dayfly.spec.load import load
from dayfly.stacks.prepare.upload import Contents

BODY = "def train():\n    pass\n"


@pytest.fixture
def read(workdir):
    def read(text, name="my_job.py", encoding="utf-8", **overrides):
        (workdir / name.partition(":")[0]).write_bytes(text.encode(encoding))
        return load(name, overrides).spec

    return read


def marked(arguments, body=BODY):
    return f"import dayfly\n\n@dayfly.training_job({arguments})\n{body}"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_arguments_are_the_spec_as_typed_and_nothing_runs(read, encoding, newline):
    arguments = """
        tags={"é": "é"}, gpu=("h100:8", "L4"), python=3.10, disk=None,
        limits=dict(budget=1_000.50), env={"LR": 3e-4, "FAST": True, "SHIFT": -1},
    """
    text = "import not_installed\nraise SystemExit\n" + marked(arguments)
    spec = read(text.replace("\n", newline), encoding=encoding, provider=["digitalocean"])
    assert (spec.name, spec.function, spec.provider) == ("my_job", "my_job.py:train", ("digitalocean",))
    assert (spec.gpu, spec.python, spec.limits.budget) == (("H100:8", "L4:1"), "3.10", Decimal("1000.50"))
    assert spec.env == {"LR": "3e-4", "FAST": "true", "SHIFT": "-1"}


@pytest.mark.parametrize(
    "start",
    [
        "import dayfly as df\n@df.training_job()",
        "from dayfly import training_job\n@training_job",
        "from dayfly import training_job as job\n@job()",
        "from dayfly import *\n@training_job()",
        "try:\n    import os, dayfly.stacks\nexcept ImportError:\n    pass\n@dayfly.training_job",
    ],
)
def test_any_import_of_it_is_followed(read, start):
    assert read(f"{start}\n{BODY}").function == "my_job.py:train"


def test_one_of_several_is_picked_and_named(read):
    text = marked("gpu='L4'") + marked("gpu='T4'", "def score(n=1, *, m=2, **more):\n    pass\n")
    spec = read(text, "my_job.py:score")
    assert (spec.name, spec.gpu, spec.function) == ("my_job-score", ("T4:1",), "my_job.py:score")
    with pytest.raises(UsageError, match="`score`"):
        load("my_job.py:scor")


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (marked("gpu=GPU"), 3, "gpu: "),
        (marked("env={\n'A': f'{x}'}"), 4, "env.A: "),
        (marked("**common"), 3, "`**`"),
        (marked("env={**common}"), 3, "`**`"),
        (marked("'H100'"), 3, "keyword"),
        (marked("\ngpus='H100'"), 4, "`gpu`"),
        (marked("limits={\n'budget': 1,\n'duration': 6}"), 5, "unit"),
        (marked("env={'A': 1, 'A': 2}"), 3, "twice"),
        (marked("run='x'"), 3, "the function is what runs"),
        (marked("gpu=“L4”"), 3, "curly quotes"),
        (marked("", "def train(lr, n=1):\n    pass"), 4, "`lr`"),
        (marked("", "def train(*, lr):\n    pass"), 4, "`lr`"),
        (marked("", "async def train():\n    pass"), 4, "asyncio.run"),
        (marked("", "def train():\n    yield"), 4, "generator"),
        (marked("", "class Train:\n    pass"), 3, "top level"),
        ("import dayfly\nclass A:\n    @dayfly.training_job\n    def f(self): pass", 3, "top level"),
        (marked("") + BODY, 6, "defined again"),
        (marked("") + marked("", "def b(): pass"), 8, "`my_job.py:train`"),
        (f"from other import training_job\n@training_job\n{BODY}", 2, "not imported from dayfly"),
        (f"'@dayfly.training_job'\n{BODY}", None, "no function has"),
        (marked("workdir='data'"), None, "outside the workdir"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, line, says):
    with pytest.raises(UsageError) as caught:
        read(text)
    assert caught.value.where == (f"my_job.py:{line}" if line else "my_job.py")
    assert says in str(caught.value)


def test_a_script_that_python_could_not_read_is_refused(read):
    with pytest.raises(UsageError, match="UTF-16"):
        read(marked(""), encoding="utf-16")
    with pytest.raises(UsageError, match="^my_job.py:3: .*decode"):
        read(marked("name='é'"), encoding="cp1252")
    assert read("# coding: cp1252\n" + marked("name='é'"), encoding="cp1252").name == "é"


def test_the_script_is_found_from_any_workdir_and_goes_even_if_ignored(read, workdir):
    (workdir / "jobs").mkdir()
    (workdir / ".gitignore").write_text("jobs/\n")
    for spec in read(marked("workdir='..'"), "jobs/a.py"), read(marked(""), "jobs/a.py", workdir=".."):
        assert spec.function == "jobs/a.py:train"
        assert "jobs/a.py" in Contents(spec).workdir.files


def test_at_home_the_function_is_left_as_it_is():
    assert training_job(gpu="H100")(len) is training_job(len) is len


SPAWNS = """
import multiprocessing, subprocess, sys
import dayfly, sibling

def square(x):
    return x * x

@dayfly.training_job()
def train():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [sibling.N]), sys.argv[1:])
    subprocess.run([sys.executable, "-c", "import dayfly"], check=True)

if __name__ == "__main__":
    print("main")
    train()
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment with no packages, and the agent's code as a machine has it."""
    root = tmp_path_factory.mktemp("bare")
    venv.create(root / "venv", symlinks=True)
    bundle.of_dayfly().write(root / "agent.zip")
    bundle.unpack(root / "agent.zip", root / "agent")
    return [root / "venv/bin/python", root / "agent/dayfly/trainer/agent/job/call_function.py"]


@pytest.fixture
def call(bare, workdir):
    def call(text, name="my_job.py", **env):
        (workdir / "src").mkdir(exist_ok=True)
        (workdir / "src" / name).write_text(text)
        (workdir / "src" / "sibling.py").write_text("N = 3")
        command = [*bare, f"src/{name}", "train"]
        return subprocess.run(command, env={"PATH": os.defpath, **env}, capture_output=True, text=True)

    return call


@pytest.mark.parametrize("name", ["my-job.py", "train.v2.py"])
def test_it_runs_once_with_siblings_and_spawned_workers(call, name):
    done = call(SPAWNS, name)
    assert (done.stdout, done.stderr, done.returncode) == ("[9] []\n", "", 0)


def test_a_script_that_calls_it_unguarded_still_runs_it_once(call):
    assert call(marked("", "def train():\n    print('ran')\n(lambda: train())()")).stdout == "ran\n"


def test_a_real_install_is_not_shadowed(call, tmp_path):
    (tmp_path / "site/dayfly").mkdir(parents=True)
    (tmp_path / "site/dayfly/__init__.py").write_text("WHOSE = 'theirs'")
    text = marked("", "def train():\n    import os\n    print(dayfly.WHOSE, os.environ['PYTHONPATH'])")
    assert call(text, PYTHONPATH=str(tmp_path / "site")).stdout == f"theirs {tmp_path}/site\n"


def test_a_failure_shows_only_the_scripts_frames(call):
    done = call(marked("", "def train():\n    1 / 0"))
    assert (
        done.returncode == 1 and 'my_job.py", line 5' in done.stderr and "call_function.py" not in done.stderr
    )
    assert call(marked("", "def train():\n    raise SystemExit(7)")).returncode == 7


def test_importing_dayfly_imports_nothing_else_of_it():
    code = "import sys, dayfly; print([m for m in sys.modules if m.startswith(('dayfly.', 'pydantic'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
