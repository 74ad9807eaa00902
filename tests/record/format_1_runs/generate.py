"""Makes the homes in this folder with the released commit's own command, on `local` and the real engine.

    tests/isolated.sh .venv/bin/python -m tests.record.format_1_runs.generate

It takes about four minutes, two of them for agents to give up on a store that fails.
"""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from cryptography.fernet import Fernet

from tests.record.format_1_runs import homes
from tests.record.format_1_runs.homes import CLOSED, HERE, SECRET

COMMIT = "a563d8d"
PASSPHRASE = "not-a-real-passphrase"
KEY = base64.urlsafe_b64encode(bytes(32)).decode()
# Each save waits at a gate until it is stored, so that no timing decides what a record holds.
STEPS = """\
cd "$DAYFLY_CHECKPOINT_DIR"
out=$DAYFLY_OUTPUT_DIR
gate() { until [ -e "../gate-$1" ]; do sleep 0.1; done; }
save() {
    mkdir -p "checkpoint-$1/shards"
    echo "weights $1" >"checkpoint-$1/weights.bin"
    echo "shard $1" >"checkpoint-$1/shards/a #1.bin"
    echo "optimizer $1" >optimizer.pt
    echo "{\\"step\\": $1}" >state.json
    ln -sfn "checkpoint-$1" latest
    echo "step $1" | tee -a train.log
    echo "{\\"step\\": $1}" >>"$DAYFLY_METRICS_FILE"
}
"""
JOBS = {
    "failed": """
        if [ "$DAYFLY_ATTEMPT" = 1 ]; then
            echo 'echo evaluated' >evaluate && chmod +x evaluate
            save 8; gate 8; save 9
            echo 'attempt 1' | tee "$out/first.txt" >"$out/both.txt"
            gate never
        fi
        save 10
        mkdir "$out/plots"; echo 'attempt 2' | tee "$out/plots/loss #2.txt" >"$out/both.txt"
        gate 10; exit 3""",
    "packed": """
        save 1; gate 1
        mkdir tmp-2; for n in $(seq 2001); do echo $n >tmp-2/$n; done; chmod +x tmp-2/7
        mv tmp-2 checkpoint-2
        gate 2; exit 3""",
    "recovered": """save 9; gate 9; save 10; echo model >"$out/model.txt"; exit 3""",
    "kept": """save 9; gate 9; save 10; echo model >"$out/model.txt" """,
    "open": """
        if [ "$DAYFLY_ATTEMPT" = 1 ]; then save 9; gate never; fi
        sh "$OLDPWD/look.sh"
        [ "$TOKEN" = not-a-real-secret ] || exit 4
        save 10""",
}
LOOK = 'tar --format=posix -cf "$DAYFLY_OUTPUT_DIR/found.tar" -C "$DAYFLY_CHECKPOINT_DIR" .\n'
# Commands write these anew or never read them, and Pulumi's sidecars hold hashes of the unfilled files.
DROPPED = re.compile(
    r"jobs/.*|.*\.(lock|attrs|bak)|state/\.pulumi/(history|backups)/.*|stacks/.*(\.py|\.pyc|engine\.log)"
    r"|machines/[^/]+/(agent/.*|work/.*|venv/.*|gate-.*|guest\.sh|leader)|.*/code/agent\.zip"
)


class Release:
    def __init__(self, code, home):
        self.code, self.home = code, home
        home.mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "HOME": str(home.parent),
            "PYTHONPATH": str(code),
            "DAYFLY_HOME": str(home),
            "PULUMI_SKIP_UPDATE_CHECK": "true",
        }

    def call(self, *command, expect=0, **env):
        command = list(map(str, command))
        pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(command, cwd=self.home, env=self.env | env, **pipes)
        assert done.returncode == expect, f"{command}: exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return json.loads(done.stdout) if "--json" in command else done.stdout

    def dayfly(self, *arguments, **options):
        return self.call(sys.executable, "-m", "dayfly.cli", *arguments, **options)

    def up(self, run, **more):
        (folder := self.home / "jobs" / run).mkdir(parents=True)
        spec = {"name": run, "provider": "local", "options": {"local": {"rate": 3.6}}, "run": "sh train.sh"}
        (folder / "job.yaml").write_text(json.dumps(spec | {"tags": {"team": "vision"}} | more))
        (folder / "train.sh").write_text(STEPS + JOBS[run] + "\n")
        (folder / "more.sh").write_text(STEPS + "save 11; gate 11; exit 3\n")
        (folder / "look.sh").write_text(LOOK)
        (self.home / "passphrase").write_text(PASSPHRASE)
        self.dayfly("up", folder / "job.yaml", "--stack", run, "--yes", TOKEN=SECRET)

    def attempt(self, run, slot=1):
        return self.home / "storage" / "runs" / run / "attempts" / str(slot)

    def machine(self, run, slot=1):
        name = json.loads((self.attempt(run, slot) / "intent.json").read_text())["name"]
        return self.home / "machines" / name

    def await_stored(self, run, step, slot=1, unnumbered=True):
        index, give_up = self.attempt(run, slot) / "checkpoints.json", time.monotonic() + 180
        while True:
            found = json.loads(index.read_text())["checkpoints"] if index.exists() else []
            paths = [(*one["packed"], *(file["path"] for file in one["files"])) for one in found]
            has_step = any(path.startswith(f"checkpoint-{step}") for each in paths for path in each)
            has_link = any(one["links"].get("latest") == f"checkpoint-{step}" for one in found)
            if has_step and (has_link or not unnumbered):
                return
            assert time.monotonic() < give_up, f"{run} did not store step {step}"
            time.sleep(0.2)

    def let_pass(self, run, step, slot=1, **options):
        self.await_stored(run, step, slot, **options)
        (self.machine(run, slot) / f"gate-{step}").touch()

    def leader(self, run):
        return psutil.Process(int((self.machine(run) / "pid").read_text()))


def export(folder):
    """The commit, laid out as its wheel is."""
    (source := folder / "source").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=HERE.parents[2])
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    (source / "core").rename(package := folder / "dayfly")
    for name in ("cli", "components", "stacks", "trainer", "cloud-init"):
        (source / name).rename(package / name.replace("-", "_"))
    shutil.rmtree(source)
    return folder


def make_closed(release):
    with ThreadPoolExecutor(1) as pool:
        recovered = pool.submit(make_recovered, release)
        release.up("failed")
        release.let_pass("failed", 8)
        release.await_stored("failed", 9)
        release.leader("failed").send_signal(signal.SIGTERM)
        with ThreadPoolExecutor(1) as gates:
            gates.submit(release.let_pass, "failed", 10, slot=2)
            release.dayfly("watch", "failed", expect=1)
            gates.submit(release.let_pass, "resumed", 11)
            more = ("--stack", "resumed", "--set", "run=sh more.sh", "--yes")
            release.dayfly("resume", "failed", *more, expect=1)
        release.up("packed")
        release.let_pass("packed", 1)
        release.let_pass("packed", 2, unnumbered=False)
        release.dayfly("watch", "packed", expect=1)
        recovered.result()
    assert list(release.attempt("packed").glob("checkpoints/*/*.zip"))
    assert list(release.attempt("resumed", 0).glob("checkpoints/*"))
    assert json.loads((release.attempt("recovered") / "recovered.json").read_text())["checkpoints"]


def make_recovered(release):
    make_kept(release, "recovered")
    copy = shutil.copytree(release.machine("recovered"), release.home / "jobs" / "copy", symlinks=True)
    release.dayfly("recover", "recovered", "--from", copy, "--yes")


def make_kept(release, run="kept"):
    """The store fails after the first save, for as long as the agent tries."""
    release.up(run)
    release.await_stored(run, 9)
    folder = release.attempt(run) / "checkpoints"
    aside = folder.rename(release.home / "jobs" / "aside")
    folder.write_text("a file where the folder must go")
    release.let_pass(run, 9)
    release.dayfly("watch", run, expect=5)
    folder.unlink()
    aside.rename(folder)


def make_open(release):
    """As after a power cut: no process has a last word, and the volume stays."""
    release.up("open", secrets=["TOKEN"])
    release.await_stored("open", 9)
    time.sleep(12)  # for the log and a heartbeat
    leader = release.leader("open")
    processes = [leader, *leader.children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def open_up_state(release, run):
    """Puts the state's secrets in clear, which Pulumi also reads: the startup script is full of paths."""
    (file,) = release.home.glob(f"state/.pulumi/stacks/*/{run}.json")
    login = {
        "PULUMI_BACKEND_URL": f"file://{release.home}/state",
        "PULUMI_CONFIG_PASSPHRASE": PASSPHRASE,
    }
    stack = f"organization/{file.parent.name}/{run}"
    exported = release.call("pulumi", "stack", "export", "--show-secrets", "--stack", stack, **login)
    state, resources = json.loads(file.read_text()), json.loads(exported)["deployment"]["resources"]
    for resource in resources:
        for key in ("sourcePosition", "stackTrace"):  # relative paths to the code, only for messages
            resource.pop(key, None)
    state["checkpoint"]["latest"]["resources"] = resources
    file.write_text(json.dumps(state, indent=1) + "\n")
    (key,) = (
        json.loads(one["outputs"]["key"]["plaintext"]) for one in resources if "key" in one.get("outputs", {})
    )
    if (sealed := release.home / "storage" / "runs" / run / "secrets.bin").exists():
        sealed.write_bytes(Fernet(KEY).encrypt(Fernet(key).decrypt(sealed.read_bytes())))
    return {key: KEY}


def blanked(text, release, runs):
    for name, value in homes.placeholders(release.home, runs).items():
        text = text.replace(value, f"@{name}@")
    text = re.sub(rf'(host\\*": ?\\*"){re.escape(socket.gethostname())}', r"\1@HOST@", text)
    for own in (release.home.parent, sys.prefix, HERE.parents[2]):
        assert str(own) not in text, text
    return text


def keep(release, name, runs):
    keys = {} if name == "closed" else open_up_state(release, name)
    shutil.rmtree(HERE / name, ignore_errors=True)
    layout = {"links": {}, "modified_ns": {}}
    for file in sorted(release.home.rglob("*")):
        path = blanked(str(file.relative_to(release.home)), release, runs)
        if path.endswith("code/agent.zip"):
            assert file.read_bytes() == (HERE / "agent.zip").read_bytes()
        if DROPPED.fullmatch(path):
            continue
        if file.is_symlink():
            layout["links"][path] = blanked(str(file.readlink()), release, runs)
        elif file.is_file():
            (target := HERE / name / "home" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
            if file.suffix != ".zip":
                text = blanked(file.read_text(), release, runs)
                for old, new in keys.items():
                    text = text.replace(old, new)
                target.write_text(text)
            if path.startswith("machines/"):
                layout["modified_ns"][path] = file.stat().st_mtime_ns
    (HERE / name / "layout.json").write_text(json.dumps(layout, indent=1) + "\n")
    (HERE / name / "answers.json").write_text("{}")


def fetched(release, run, *flags):
    folder = Path(tempfile.mkdtemp(dir=release.home.parent))
    release.dayfly("fetch", run, folder, *flags)
    return homes.contents(folder)


def ask_closed(release):
    answers = {"ls": release.dayfly("ls", "--json"), "cost": release.dayfly("cost", "--json")}
    for run in CLOSED:
        answers[run] = {
            "status": release.dayfly("status", run, "--json"),
            "logs": release.dayfly("logs", run),
            "artifacts": fetched(release, run),
            "checkpoints": fetched(release, run, "--checkpoints"),
        }
        output = release.home.parent / f"after-{run}"
        release.dayfly("resume", run, "--set", "run=sh look.sh", "--yes", "--output", output)
        answers[run]["found"] = homes.found_by_job(output)
        answers[run]["rm"] = release.dayfly("rm", run, "--checkpoints-only", "--json")
        answers[run]["status_after_rm"] = release.dayfly("status", run, "--json")
    return answers


def ask_open(release):
    output = release.home.parent / "after-open"
    return {
        "status": homes.outcome(release.dayfly("status", "open", "--json")),
        "logs": release.dayfly("logs", "open"),
        "checkpoints": fetched(release, "open", "--checkpoints"),
        "watch": homes.outcome(release.dayfly("watch", "open", "--output", output, "--json")),
        "found": homes.found_by_job(output),
        "checkpoints_after": fetched(release, "open", "--checkpoints"),
    }


def ask_kept(release, *flags):
    return {
        "status": homes.outcome(release.dayfly("status", "kept", "--json", expect=5)),
        "recover": homes.outcome(release.dayfly("recover", "kept", *flags, "--yes", "--json")),
        "artifacts": fetched(release, "kept"),
        "checkpoints": fetched(release, "kept", "--checkpoints"),
    }


def answer(code, name):
    """Asks copies, as the tests do."""

    def copy(suffix=""):
        release = Release(code, code.with_name(f"{name}-copy{suffix}"))
        homes.unpack(name, release.home)
        return release

    def plain(answers, release):
        return json.loads(blanked(json.dumps(answers), release, CLOSED if name == "closed" else [name]))

    release = copy()
    answers = plain({"closed": ask_closed, "open": ask_open, "kept": ask_kept}[name](release), release)
    if name == "open":
        release = copy("-2")
        answers["destroy"] = plain(homes.outcome(release.dayfly("destroy", "open", "--json")), release)
    if name == "kept":
        release = copy("-2")
        files = shutil.copytree(release.machine("kept"), code.with_name("copied-off"), symlinks=True)
        answers = {"helper": answers, "from": plain(ask_kept(release, "--from", files), release)}
    (HERE / name / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


def main():
    scratch = Path(tempfile.mkdtemp(prefix="dayfly-release-")).resolve()  # it stays if something fails
    code, makers = export(scratch / "code"), {"closed": make_closed, "open": make_open, "kept": make_kept}
    releases = {name: Release(code, scratch / name) for name in makers}
    imported = releases["open"].call(sys.executable, "-c", "import dayfly.stacks as it; print(it.__file__)")
    assert Path(imported).is_relative_to(code), f"{imported} is not the release"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: makers[name](releases[name]), makers))
    shutil.copyfile(releases["open"].home / "storage/runs/open/code/agent.zip", HERE / "agent.zip")
    for name, release in releases.items():
        keep(release, name, CLOSED if name == "closed" else [name])
    for name in makers:
        answer(code, name)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
