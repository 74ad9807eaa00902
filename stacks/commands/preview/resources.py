"""Asks the real engine what a run would create, on a backend that is thrown away."""

import json
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from dayfly.components import registry
from dayfly.home import write_private
from dayfly.record import run_ids
from dayfly.record.formats import Owner
from dayfly.stacks import hooks
from dayfly.stacks.engine import driver
from dayfly.stacks.prepare.plan import Plan
from dayfly.stacks.reporter import Reporter

_PROGRAM = 'from dayfly.stacks.commands.preview.program import declare\n\ndeclare("run.json")\n'
_NOT_CREATED = ("pulumi:pulumi:Stack", "pulumi:providers:")
_DYNAMIC = "pulumi-python:dynamic/"


def created(plan: Plan, reporter: Reporter) -> Counter[str]:
    """How many of each type, for the first offer. Only types: properties may hold secrets."""
    registry.launchable(plan.offers[0].provider)
    hooks.preflight(plan.spec)
    name = run_ids.random_name(plan.spec.name)
    with tempfile.TemporaryDirectory(prefix="dayfly-preview-") as scratch:
        folder = Path(scratch)
        owner = Owner(project="dayfly-preview", stack=name, name=name)
        run = replace(plan, policies=()).draft_run(name, owner)  # a job in breach is previewed too
        write_private(folder / "run.json", run.model_dump_json())
        write_private(folder / "__main__.py", _PROGRAM)
        state = {"backend": f"file://{folder / 'state'}", "passphrase_file": str(folder / "passphrase")}
        plugins = driver.needs_plugins(plan.spec, plan.offers[:1])
        stack = driver.Engine(owner.model_copy(update=state), {}, plugins, reporter)
        stack.output_of(folder, "stack", "init", "--no-select", "--stack", name)
        steps = json.loads(stack.output_of(folder, "preview", "--json", "--stack", name))["steps"]
    states = (step["newState"] for step in steps if step["op"] == "create")
    kinds = (state["type"] for state in states if state.get("custom"))
    return Counter(kind.removeprefix(_DYNAMIC) for kind in kinds if not kind.startswith(_NOT_CREATED))
