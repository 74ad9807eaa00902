"""Checks shell lines. Bash runs them with no programs at hand, and each call goes to its own parser."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import click
import pytest

from dayfly.cli import main, options
from dayfly.components import registry
from dayfly.errors import UsageError
from dayfly.plan.sweep import points_of
from dayfly.spec.load import load
from dayfly.stacks.engine import install
from dayfly.stacks.prepare.validate import validate_job
from tests.tools import ROOT

_RECORDER = r"""
set -eu -o pipefail
called() { local IFS=$'\37'; printf '%s\0' "$*" >>calls; }
command_not_found_handle() { called "$@"; }
export() { called export "$@"; }
source() { :; }
tests/isolated.sh() { called "$@"; }
"""
PLACEHOLDERS = {"N": "1", "NUMBER": "1", "NAME": "aws", "JOB": "job.yaml"}
# These create nothing and ask nobody, so they are run as well as parsed.
_HARMLESS = ("compare", "completion", "cost", "gpus", "ls", "rm", "schema")
_SDK_VARIABLES = ("GOOGLE_CLOUD_PROJECT",)


def calls(script):
    Path("calls").write_text("")
    env = {"PATH": "/nowhere", "DAYFLY_METRICS_FILE": "metrics.jsonl"}
    command = [shutil.which("bash"), "--norc", "-c", _RECORDER + script]
    subprocess.run(command, env=env, stdin=subprocess.DEVNULL, check=True)
    return [call.split("\37") for call in Path("calls").read_text().split("\0")[:-1]]


def check(script, is_whole=True):
    """Prose may name a command and leave out its arguments; then it is not `is_whole`."""
    for program, *words in calls(script):
        words = [re.sub(r"\b[A-Z]+$", lambda one: PLACEHOLDERS.get(one[0], one[0]), word) for word in words]
        for word in words:
            assert not word.startswith(("examples/", "tests/", "benchmarks/")) or (ROOT / word).exists(), word
        assert program in _PROGRAMS, f"nothing checks a call of {program}"
        try:
            _PROGRAMS[program](*words)
        except click.MissingParameter:
            if is_whole:
                raise
        except UsageError:
            if is_whole or len(words) > 1:
                raise


def dayfly(name, *words):
    Path("FILE").touch()
    vars(options.flags).update(vars(options.Flags()))
    assert name in main.dayfly.commands, f"there is no command {name}"
    given = main.dayfly.commands[name].make_context(name, list(words)).params
    if name in ("run", "up", "validate", "preview") and not any(map(given.get, ("job", "jobs", "words"))):
        raise click.MissingParameter(param_hint="JOB", param_type="argument")
    if "settings" in given:
        _changes_a_job(given)
    elif name == "setup":
        registry.provider(given["provider"])
    elif name in _HARMLESS and words:
        offline = [word for word in words if word not in ("--live", "--refresh", "--offline")]
        with pytest.raises(SystemExit, match=r"^0$"):
            main.main([name, *offline, *["--offline"] * (name == "gpus")])


def _changes_a_job(given):
    if (target := given.get("target")) and not Path(target).suffix:
        registry.provider(target)
    overrides = options.overrides_of(given.get("provider"), given.get("gpu"), given["settings"])
    job = {"provider": "local", "gpu": "L4", "run": "true"}
    if (given.get("job") or "").startswith("examples/"):
        job = ROOT / given["job"]
    elif any(key.startswith("recipe.") for key in overrides):
        job = ROOT / "examples/quickstart/job.yaml"
    for point in points_of(given["grids"]) if given.get("grids") else [{}]:
        validate_job(load(job, overrides | point))


def _make(*words):
    subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    for word in words:
        if word.startswith("ARGS=") and words[0] == "chaos":
            from tests.chaos.__main__ import main as chaos

            arguments = word.removeprefix("ARGS=").split()
            for name in (one for one in arguments if one.endswith(".jsonl")):
                Path(name).touch()
            chaos.make_context("chaos", arguments).close()


def _pip(verb, *requirements):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert verb == "install"
    for requirement in requirements:
        assert set(re.fullmatch(r"\.(?:\[(.*)\])?", requirement)[1].split(",")) <= extras.keys()


@functools.cache
def _pulumi(*words):
    """With --help the engine only parses. It goes first, where no other flag can take it as its value."""
    shown = subprocess.check_output([install.find(), "--help=true", *words], text=True)
    usage = re.search(r"Usage:\n +pulumi ([a-z -]+)", shown)[1].split()
    assert list(words[: len(usage)]) == usage and (len(usage) > 1 or "[command]" not in shown)


def _python(first, *words):
    if (first, *words[:1]) == ("-m", "venv"):
        return
    if first == "-m":
        found = importlib.util.find_spec(words[0])
        file = (
            Path(found.origin).with_name("__main__.py") if found.submodule_search_locations else found.origin
        )
    else:
        file = ROOT / first
    if first != "my_job.py":  # the page's own block
        source = Path(file).read_text()
        assert [word for word in words if word.startswith("--") and f'"{word}"' not in source] == []


@functools.cache
def product_source():
    tree = os.walk(ROOT / "src" / "dayfly", followlinks=True)
    files = (Path(folder, name) for folder, _, names in tree for name in names if name.endswith(".py"))
    return "\n".join(file.read_text() for file in files)


def _export(*settings):
    for name in (setting.partition("=")[0] for setting in settings):
        is_known = name in _SDK_VARIABLES or re.search(rf"\b{name}\b", product_source())
        assert is_known, f"dayfly does not read {name}"


def _foreign(*_):
    """Not ours, and not installed for the tests. Only bash has read the line."""


_PROGRAMS = {
    "dayfly": dayfly,
    "export": _export,
    "make": _make,
    "pip": _pip,
    "pulumi": _pulumi,
    **dict.fromkeys(("python", "python3", ".venv/bin/python"), _python),
    **dict.fromkeys(("aws", "gcloud", "gh", "git", ".venv/bin/pytest"), _foreign),
}
