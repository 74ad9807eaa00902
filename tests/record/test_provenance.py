import subprocess
from pathlib import Path

import pytest

from dayfly.cli import example_job
from dayfly.record import provenance
from dayfly.spec.load import load
from dayfly.stacks.prepare.upload import Contents

pytestmark = pytest.mark.usefixtures("workdir")


def git(*arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).unlink() if text is None else Path(name).write_text(text)


def contents():
    return Contents(load({"provider": "local", "run": "true", "workdir": "job"}).spec)


@pytest.fixture
def commit():
    write(
        {"job/train.py": "a\nb\n", "job/.dayflyignore": "!local.py", ".gitignore": "local.py", "other": "1"}
    )
    Path("job/link.py").symlink_to("train.py")
    git("init")
    assert contents().git is None
    git("add", ".")
    git("commit", "-m", "first")
    return git("rev-parse", "HEAD")


@pytest.mark.parametrize(
    ("files", "dirty"),
    [
        ({"other": "2", "job/local.py": ""}, False),
        ({"job/configs/exp/new.yaml": ""}, True),
        ({"job/ds_config.json": "{}"}, True),
        ({"job/__main__.py": "train()"}, True),
        ({"job/train.py": "a\r\nb\r\n"}, False),
        ({"job/train.py": "changed"}, True),
        ({"job/link.py": None}, True),
        ({"job/lib/new.py": ""}, True),
    ],
)
def test_only_uploaded_code_that_differs_makes_a_commit_dirty(commit, files, dirty):
    write(files)
    assert dict(contents().git) == {"commit": commit, "dirty": dirty}


def test_the_files_of_init_leave_a_commit_clean(commit):
    assert "__main__.py" in example_job.write(Path("job"), example_job.files())
    assert not contents().git.dirty


def test_no_command_of_the_repositorys_config_is_run(commit, tmp_path):
    for key in ("core.fsmonitor", "filter.x.clean"):
        git("config", key, f"touch {tmp_path}/ran; cat")
    write({".gitattributes": "* filter=x", "job/train.py": "a\nb\n", "job/new.py": ""})
    assert contents().git.dirty and not (tmp_path / "ran").exists()


def test_without_git_there_is_no_commit_and_the_same_fingerprint(commit, monkeypatch):
    before = contents()
    assert before.git
    monkeypatch.setenv("PATH", "")
    assert (contents().git, contents().fingerprint) == (None, before.fingerprint)


def test_the_ci_actor_comes_before_the_user(monkeypatch):
    for name in provenance._ACTORS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOGNAME", "runner")
    assert provenance.launcher() == "runner"
    monkeypatch.setenv("GITHUB_ACTOR", "octocat")
    assert provenance.launcher() == "octocat"
