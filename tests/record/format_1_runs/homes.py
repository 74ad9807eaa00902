"""Copies of DAYFLY_HOME that a release left, and what it answered about them. `generate.py` made both.

Users have such folders, so they are never edited to suit a change.
"""

import hashlib
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CLOSED = ("failed", "packed", "recovered", "resumed")  # `open` and `kept` each have a home of their own
SECRET = "not-a-real-secret"


def placeholders(home, runs):
    """What depends on the computer. Stacks and machines are named after a hash of the store's path."""

    def digest(path):
        return hashlib.sha256(str(path).encode()).hexdigest()[:12]

    values = {"HOME": str(home), "PYTHON": sys.executable, "INSTALLATION": digest(home / "storage")}
    return values | {f"MACHINE-{run}": digest(home / "storage" / "runs" / run) for run in runs}


def unpack(name, home):
    """Puts that home at `home`, and returns what the release answered there."""
    source, runs = HERE / name, CLOSED if name == "closed" else (name,)
    values = placeholders(home, runs) | {"HOST": socket.gethostname()}

    def filled(text):
        return re.sub(r"@([A-Z]+(?:-[a-z]+)?)@", lambda match: values[match[1]], text)

    def place(path):
        (target := home / filled(str(path))).parent.mkdir(parents=True, exist_ok=True)
        return target

    for file in filter(Path.is_file, (source / "home").rglob("*")):
        data, target = file.read_bytes(), place(file.relative_to(source / "home"))
        target.write_bytes(data if file.suffix == ".zip" else filled(data.decode()).encode())
        target.chmod(file.stat().st_mode)
    for run in runs:
        place(f"storage/runs/{run}/code/agent.zip").write_bytes((HERE / "agent.zip").read_bytes())
    # A local machine's start and end are the times of its files, which git does not keep.
    layout = json.loads((source / "layout.json").read_text())
    for path, target in layout["links"].items():
        place(path).symlink_to(filled(target))
    for path, at in layout["modified_ns"].items():
        os.utime(place(path), ns=(at, at))
    return json.loads(filled((source / "answers.json").read_text()))


def contents(folder):
    """Each file's text and each link's target. A folder of very many files is given by their hash."""

    def describe(path):
        if path.is_symlink():
            return {"link": str(path.readlink())}
        return {"executable": path.read_text()} if path.stat().st_mode & 0o100 else path.read_text()

    found = {}
    for entry in sorted(folder.iterdir()):
        paths = [entry] if entry.is_symlink() else sorted([entry, *entry.rglob("*")])
        files = [path for path in paths if path.is_symlink() or path.is_file()]
        listed = {str(path.relative_to(folder)): describe(path) for path in files}
        digest = hashlib.sha256(json.dumps(listed).encode()).hexdigest()
        found |= listed if len(listed) < 100 else {entry.name: {"files": len(listed), "sha256": digest}}
    return found


def found_by_job(output):
    """From the `found.tar` that `look.sh` made. Scripts often take the newest step by its time."""
    (folder := output / "found").mkdir()
    subprocess.run(["tar", "-xf", output / "found.tar", "-C", folder], check=True)
    steps = sorted(folder.glob("checkpoint-*"), key=lambda step: step.stat().st_mtime_ns)
    return {"files": contents(folder), "oldest_first": [step.name for step in steps]}


def outcome(receipt):
    """The part of a receipt that does not depend on when a command ran."""
    return {
        key: receipt[key] for key in ("run_id", "status", "reason", "exit_code", "metrics", "leftovers")
    } | {
        "attempts": [attempt["reason"] for attempt in receipt["attempts"]],
        "artifacts": [artifact["path"] for artifact in receipt["artifacts"]],
    }
