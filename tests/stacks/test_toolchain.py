"""Without a toolchain, engines from 3.227 run the Python of any uv or Poetry project above ours."""

import subprocess

from ruamel.yaml import YAML

from dayfly.cli import example_job
from dayfly.stacks.engine import backend, driver
from dayfly.stacks.reporter import Reporter
from tests.tools import ROOT


def test_every_project_that_dayfly_ships_or_writes_names_pip(tmp_path, monkeypatch):
    patterns = ["*Pulumi.yaml", "*PulumiPolicy.yaml", ":!tests/record/format_1*"]
    shipped = subprocess.check_output(["git", "ls-files", *patterns], cwd=ROOT, text=True).splitlines()
    example_job.write(tmp_path / "example", example_job.files())
    monkeypatch.setenv("DAYFLY_PULUMI", "true")
    driver.Engine(backend.new_owner("p", "s", "s"), {}, False, Reporter()).output_of(tmp_path, "version")
    files = [*(ROOT / name for name in shipped), *tmp_path.rglob("Pulumi.yaml")]
    assert len(files) >= 4
    for file in files:
        runtime = YAML(typ="safe").load(file)["runtime"]
        assert runtime != "python" and runtime["options"].get("toolchain") == "pip", file
