"""A decorated script, an env file and a trial, through the real command."""

import json
import os
import zipfile

import pytest

from dayfly.cli.main import main
from dayfly.spec.load import load
from tests.harness import dayfly
from tests.tools import ROOT

SECRET = "s3cret-$HOME-value"
SCRIPT = """
import os, pathlib
import dayfly

@dayfly.training_job(gpu="H100", secrets=["AWS_SECRET_ACCESS_KEY"], env={"LR": 1, "N": 1})
def train():
    print("the key is", os.environ["AWS_SECRET_ACCESS_KEY"])
    seen = [os.environ.get(name) for name in ("LR", "N", "DAYFLY_TRIAL", "OTHER_TOKEN")]
    with pathlib.Path(os.environ["DAYFLY_OUTPUT_DIR"], "seen").open("a") as file:
        print(len(os.environ["AWS_SECRET_ACCESS_KEY"]), *seen, *sorted(os.listdir()), file=file)

if __name__ == "__main__":
    train()
"""


@pytest.fixture
def files(workdir, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (workdir / "my_job.py").write_text(SCRIPT)
    lines = f"AWS_SECRET_ACCESS_KEY={SECRET}\nLR=2\nN=2\nOTHER_TOKEN=not-for-the-job\n"
    (workdir / "keys.txt").write_text(lines, "utf-16", newline="\r\n")
    (workdir / "link").symlink_to("keys.txt")


def exit_of(*arguments):
    with pytest.raises(SystemExit) as exited:
        main(list(arguments))
    return exited.value.code


def test_a_key_for_the_job_does_not_become_the_launchers_login(files, capsys):
    own = os.environ["AWS_SECRET_ACCESS_KEY"]
    assert exit_of("validate", "my_job.py", "--env-file", "keys.txt", "--set", "env.N=3", "--json") == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["env"] == {"LR": "2", "N": "3"} and "not sent to the job: OTHER_TOKEN" in err
    assert os.environ["AWS_SECRET_ACCESS_KEY"] == own and SECRET not in out + err


def test_an_input_that_holds_the_env_file_is_refused(files, workdir, capsys):
    (workdir / "job.yaml").write_text("provider: local\nrun: x\ninputs: {data: .}")
    assert exit_of("preview", "job.yaml", "--env-file", "keys.txt") == 2
    error = capsys.readouterr().err
    assert "`data`" in error and "env file" in error


def test_the_example_is_a_job():
    assert load(ROOT / "examples/decorator/my_job.py").spec.function == "my_job.py:train"


@pytest.mark.slow
@pytest.mark.engine
def test_a_trial_of_a_script_runs_it_once_and_stores_no_secret(files, tmp_path, home):
    flags = ("--provider", "local", "--env-file", "keys.txt", "--trial", "--set", "env.N=3")
    done = dayfly("run", "my_job.py", *flags, "--yes", "--json", "-o", tmp_path / "out", env=os.environ)
    assert (tmp_path / "out/seen").read_text().replace(" __pycache__", "") == (
        f"{len(SECRET)} 2 3 1 None my_job.py\n"
    )
    assert done.json["tags"] == {"trial": "true"} and "DAYFLY_TRIAL=1" in done.stderr
    assert "the key is ***" in done.stderr
    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert not any(text.encode() in data for data in stored for text in (SECRET, "not-for-the-job"))
    assert zipfile.ZipFile(next(home.rglob("workdir.zip"))).namelist() == ["my_job.py"]
