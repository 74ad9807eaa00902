"""Runs examples/smoke against an emulator, as a user would against an account."""

import importlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from unittest import mock

from tests.tools import ROOT

FOLDER = ROOT / "examples/smoke"
USUAL = ("machine", "kept")  # the other parts do not differ between clouds


@dataclass
class Report:
    text: str
    code: int

    def marked(self, mark):
        return {line[5:].partition(": ")[0] for line in self.text.splitlines() if line[:5].strip() == mark}


def command(provider, job, *flags, parts=USUAL):
    storage = job["storage"] if isinstance(job["storage"], dict) else {"url": job["storage"]}
    sets = (word for key, value in storage.items() for word in ("--set", f"storage.{key}={value}"))
    only = (word for part in parts for word in ("--only", part))
    return [sys.executable, FOLDER / "smoke.py", provider, *only, *sets, *flags]


def run(provider, job, *flags, parts=USUAL):
    done = subprocess.run(command(provider, job, *flags, parts=parts), stdout=subprocess.PIPE, text=True)
    assert done.stdout.startswith("~~~text\n")
    secrets = [value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET|CLIENT", name)]
    assert not [secret for secret in secrets if len(secret) > 7 and secret in done.stdout]
    return Report(done.stdout, done.returncode)


def module(name):
    with mock.patch.object(sys, "path", [str(FOLDER), *sys.path]):
        return importlib.import_module(name)


def documented(provider):
    """The assumptions that the manual lists for this provider, each with whether it says they are checked."""
    page = (ROOT / "docs/dev/testing.md").read_text().partition("## A smoke test")[2].partition("\n## ")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.splitlines() if line[:1] == "|"]
    (row,) = (row for row in rows if row[0] == f"`{provider}`")
    return [set(filter(None, cell.split("; "))) for cell in row[1:]]


def assert_passed(report, provider, cloud, failing=()):
    checked, unchecked = documented(provider)
    assert (report.marked("FAIL"), report.code) == (set(failing), bool(failing))
    assert checked <= report.marked("ok") and unchecked <= report.marked("?")
    assert {"the machine ends its own bill", "`recover` stores its output"} <= report.marked("ok")
    spent = Decimal(re.search(r"spent: at most \$([\d.]+)", report.text)[1])
    assert cloud.meter.billing() == [] and 0 < cloud.meter.total() <= spent + Decimal("0.005") < 1


def with_the_model(booter):
    from huggingface_hub.constants import HF_HUB_CACHE

    booter.binds.append(HF_HUB_CACHE)
    booter.env |= {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
