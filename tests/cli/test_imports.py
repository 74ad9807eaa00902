"""Most of a short command's time goes into imports, so each is held to what it uses."""

import re
import subprocess
import sys

import pytest

from tests.harness import DAYFLY, Rehearsal

pytestmark = pytest.mark.slow
HEAVY = {"pulumi", "torch", "boto3", "httpx", "jinja2", "cryptography", "rich"}
CLOUD_JOB = "provider: aws\ngpu: L4\nstorage: s3://bucket/runs\nrun: python train.py\n"


def imports_of(command):
    words = [sys.executable, "-X", "importtime", DAYFLY, *command.split()]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout and "click" in imported
    return imported


@pytest.mark.parametrize(
    ("command", "also_unused"),
    [
        ("--help", {"pydantic", "ruamel.yaml", "obstore"}),
        ("validate cloud.yaml", set()),
        ("gpus", {"ruamel.yaml", "obstore"}),
        ("status done", {"ruamel.yaml"}),
        ("logs done", {"ruamel.yaml"}),
        ("ls", {"ruamel.yaml"}),
        ("preview --offline cloud.yaml", set()),
        ("preview local.yaml", set()),
    ],
)
def test_a_command_that_only_reads_imports_no_heavy_package(workdir, command, also_unused):
    if command.split()[0] in ("status", "logs", "ls"):
        Rehearsal({"provider": "local", "run": "echo hello"}, name="done").watch()
    (workdir / "train.py").touch()
    (workdir / "cloud.yaml").write_text(CLOUD_JOB)
    (workdir / "local.yaml").write_text("provider: local\nrun: python train.py\n")
    assert not imports_of(command) & (HEAVY | also_unused)


@pytest.mark.engine
def test_launch_and_teardown_load_nothing_of_bench_compare_the_importers_or_the_pages(workdir):
    """The import contract excuses a few imports inside functions. A plain run reaches none of them."""
    (workdir / "job.yaml").write_text("provider: local\nrun: echo hello\n")
    imported = imports_of("run job.yaml --yes")
    assert "dayfly.stacks.attempts.teardown" in imported
    found = {one for one in imported if re.match(r"dayfly\..*(bench|compare|importers|report\b|page)", one)}
    assert found == {"dayfly.spec.bench"}  # every spec has that section
