"""The commands of the guide's first page, as they are printed, on three repositories and from the wheel."""

import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests import tools
from tests.cli.test_preview import commit, git
from tests.manual.pages import BLOCKS
from tests.test_installed import installed
from tests.test_installed import source as source
from tests.test_installed import wheel as wheel
from tests.trainer.test_environment import write_tiny_wheel

pytestmark = [pytest.mark.engine, pytest.mark.slow]
SCRIPTS = (one.text for one in BLOCKS if (one.page, one.language) == ("guide/your-repository.md", "sh"))
LINES = [shlex.split(line, comments=True) for script in SCRIPTS for line in script.splitlines()]
SETUPS = {"trainer": "pip install -r requirements.txt", "lightning": "pip install -e .", "plain": "uv sync"}


@pytest.fixture
def walk(wheel, tmp_path, monkeypatch):
    """Runs the page's next command, which must be `name`. The frameworks are installed beside the wheel."""
    write_tiny_wheel(tmp_path / "wheels")
    for name, value in {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "OMP_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path / 'wheels'} {tools.wheelhouse()}")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    command, lines = installed(wheel, tmp_path / "env"), (line for line in LINES if line[0] == "dayfly")
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "frameworks.pth").write_text(sysconfig.get_path("purelib"))

    def walk(name, **options):
        _, given, *rest = next(lines)
        assert given == name
        return command(
            name, *{"run": ["--yes", "--json"], "retry": ["--json"]}.get(name, []), *rest, **options
        )

    return walk


def report(receipt):
    (url,) = (one["url"] for one in receipt["artifacts"] if one["path"] == "workdir/out/report.txt")
    return Path(url).read_text()


def edit(old, new):
    text = Path("train.py").read_text()
    assert old in text
    Path("train.py").write_text(text.replace(old, new))


@pytest.mark.parametrize("project", SETUPS)
def test_a_repository_runs_fails_is_fixed_in_place_and_trains_on(project, walk, workdir, home):
    shutil.copytree(Path(__file__).with_name("projects") / project, workdir, dirs_exist_ok=True)
    if project == "plain":
        subprocess.run([find_uv_bin(), "lock", "--python", tools.python(tools.PYTHONS[0])], check=True)
    git("init", "-q")
    commit({})
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()

    first = walk("run").json
    assert Path("results/workdir/out/report.txt").read_text() == "2 epochs at 0.01"
    assert first["git"] == {"commit": head, "dirty": False}

    assert f"setup  {SETUPS[project]}" in walk("init").stdout
    assert report(walk("run").json) == "2 epochs at 0.1"

    edit(".write_text(", ".writetext(")
    failed = walk("run", expect=1)
    assert (failed.json["status"], failed.json["git"]["dirty"]) == ("held", True)
    assert "AttributeError" in failed.stderr
    assert {"out", "train.py"} == {"out", "train.py", "results"}.intersection(walk("exec").stdout.split())

    edit(".writetext(", ".write_text(")
    fixed = walk("retry")
    assert (report(fixed.json), len(fixed.json["attempts"])) == ("0 epochs at 0.01", 1)
    assert "sending 1 file" in fixed.stderr and "`setup` runs again" not in fixed.stderr

    edit("EPOCHS = 2", "EPOCHS = 5")
    walk("run")
    assert Path("results/workdir/out/report.txt").read_text() == "3 epochs at 0.01"
    assert not list(home.glob("machines/*"))
    assert "worst case" in walk("preview").stdout  # the page's other commands need an account
