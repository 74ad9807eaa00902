"""dayfly as users install it, away from the checkout and without its extras."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from dayfly.stacks.engine import install
from tests import tools
from tests.harness import dayfly, wait_for

pytestmark = pytest.mark.slow
PIP = [sys.executable, "-m", "pip", "--isolated", "--quiet"]
WAITS = """\
import sys, time
import dayfly

@dayfly.training_job(provider="local")
def wait():
    print("ready on %d.%d" % sys.version_info[:2], flush=True)
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    tools.copy_checkout(copy)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *command], cwd=copy, check=True)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built from the sdist, so that a file which the sdist lacks is missed here too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "-qn", "-o", folder, source], check=True)
    return next(folder.glob("*.whl"))


def installed(requirement, folder, version=tools.PYTHONS[0]):
    subprocess.run([tools.python(version), "-m", "venv", "--without-pip", folder], check=True)
    offline = ["--no-index", "--no-compile", "--find-links", tools.wheelhouse(version)]
    subprocess.run(
        [*PIP, "--python", folder / "bin" / "python", "install", *offline, requirement], check=True
    )
    env = os.environ | {"PATH": os.defpath, "DAYFLY_PULUMI": str(install.find().resolve())}
    return lambda *arguments, **options: dayfly(
        *arguments, program=folder / "bin" / "dayfly", env=env, **options
    )


def test_the_wheel_holds_every_source_file_under_the_one_package(source, wheel):
    expected = {
        os.path.relpath(f"{folder}/{name}", source / "src")
        for folder, _, names in os.walk(source / "src/dayfly", followlinks=True)
        for name in names
    }
    assert {"dayfly/cli/main.py", "dayfly/cloud_init/render.py", "dayfly/py.typed"} < expected
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_pythons_that_are_claimed_start_with_the_one_required_and_have_no_gap():
    assert tools.PYPROJECT["project"]["requires-python"] == f">={tools.PYTHONS[0]}"
    minors = [int(version.removeprefix("3.")) for version in tools.PYTHONS]
    assert minors == list(range(minors[0], minors[-1] + 1))


@pytest.mark.engine
@pytest.mark.parametrize("version", tools.OLDEST_AND_NEWEST)
def test_from_a_wheel_a_job_runs_and_another_environment_can_destroy_one(wheel, tmp_path, home, version):
    command, project = installed(wheel, tmp_path / "an env", version), tmp_path / "project"
    command("init", project)
    command("run", "job.yaml", "--yes", "--output", tmp_path / "out", cwd=project)
    assert (tmp_path / "out" / "model.json").exists()
    cloud = [
        "--provider",
        "aws",
        "--gpu",
        "L4",
        "--set",
        "storage=s3://b",
        "--set",
        "storage.region=us-east-1",
    ]
    refused = command("run", "job.yaml", "--yes", *cloud, cwd=project, expect=2)
    assert 'pip install ".[aws]"' in refused.stderr

    (project / "waits.py").write_text(WAITS)
    command("up", "waits.py", "--yes", "--stack", "left", cwd=project)
    assert wait_for(lambda: re.search("ready on (.*)\n", dayfly("logs", "left").stdout))[1] == version
    for folder in (project, tmp_path / "an env", home / "stacks"):
        shutil.rmtree(folder)
    receipt = dayfly("destroy", "left", "--json", cwd=tmp_path).json
    assert (receipt["status"], receipt["leftovers"]) == ("cancelled", [])
    assert not [*home.glob("machines/*"), *home.glob("state/.pulumi/stacks/*/*.json")]


@pytest.mark.engine
def test_from_a_git_url_a_job_runs(source, tmp_path, workdir):
    command = installed(f"git+file://{source}", tmp_path / "env")
    command("init")
    assert command("run", "job.yaml", "--yes", "--json").json["status"] == "succeeded"
