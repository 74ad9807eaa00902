"""Runs a workflow's jobs and their real shell steps, each job as if on a new runner.

Only others' actions are stood in for: checkout clones, setup-python names this Python, and the cache links
to the folder that an earlier runner saved.
"""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from dayfly.components.local.inventory import stop_processes
from dayfly.stacks.engine import install
from tests import tools
from tests.clouds.github.emulator import REPOSITORY
from tests.clouds.github.protocol import commands_in, expanded, holds, outputs_in
from tests.harness import wait_for

RUN_ID = "4711"
_wheelhouse = functools.cache(tools.wheelhouse)


def read(path):
    return YAML(typ="safe").load(path)


@dataclass
class Cancel:
    once_logged: str
    then: Callable[[], object]
    graces: tuple = (7.5, 2.5)  # after SIGINT, and after SIGTERM
    loses_runner: bool = False


@dataclass
class Job:
    folder: Path
    env: dict
    result: str = "success"
    is_lost: bool = False
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)
    steps: dict = field(default_factory=dict)
    exits: list = field(default_factory=list)  # of each script but the install's, with its name
    cache: list = field(default_factory=list)


class Actions:
    """One repository's. `cache` holds the saved folders by key."""

    def __init__(self, origin, github, folder, cache):
        self.origin, self.github, self.folder, self.cache = origin, github, folder, cache
        self.vars, self.secrets, self.published, self.cancel = {}, {}, {}, None

    def machines(self):
        return list(self.folder.glob("*/home/machines/*"))

    def close(self):
        for machine in self.machines():
            stop_processes(machine)

    def trigger(self, name, event_name, event=None, ref="main", **inputs):
        """The jobs that were not skipped, by name."""
        workflow, jobs = read(self.origin / ".github" / "workflows" / name), {}
        assert event_name in workflow["on"]
        declared = workflow["on"][event_name].get("inputs", {}) if inputs else {}
        github = {"event_name": event_name, "event": event or {}, "repository": REPOSITORY, "ref": ref}
        github |= {"actor": "someone", "run_id": RUN_ID, "run_attempt": "1", "ref_name": ref}
        head = (event or {}).get("pull_request", {}).get("head", {}).get("repo", {})
        is_fork = head.get("full_name", REPOSITORY) != REPOSITORY
        contexts = {"vars": self.vars, "secrets": {} if is_fork else self.secrets}
        contexts["inputs"] = {key: one["default"] for key, one in declared.items()} | inputs
        for key, job in workflow["jobs"].items():
            writes = job["permissions"].get("pull-requests") == "write" and not is_fork
            contexts["github"] = github | {"token": self.github.token(writes=writes)}
            contexts["needs"] = {name: vars(done) for name, done in jobs.items()}
            if holds(job.get("if"), contexts, jobs[job["needs"]].result if "needs" in job else "success"):
                matrix = job.get("strategy", {}).get("matrix", {})
                contexts["matrix"] = {name: only for name, (only,) in matrix.items()}
                jobs[key] = self._job(workflow, job, contexts)
        return jobs

    def _job(self, workflow, definition, contexts):
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix="a runner "))
        (folder / "temp").mkdir()
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "AWS_"))}
        env |= {
            "PATH": os.defpath,
            "RUNNER_TEMP": str(folder / "temp"),
            "RUNNER_OS": "Linux",
            "RUNNER_ARCH": "X64",
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": self.github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_EVENT_NAME": contexts["github"]["event_name"],
            "DAYFLY_HOME": str(folder / "home"),
            "DAYFLY_PULUMI": str(install.find().resolve()),
            "AWS_EC2_METADATA_DISABLED": "true",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_COMPILE": "0",
            "PIP_FIND_LINKS": _wheelhouse().as_uri(),
        }
        job = Job(folder, env | _all(workflow.get("env"), contexts))
        job.steps, job.result = self._steps(job, definition["steps"], contexts, {})
        if not job.is_lost:
            job.outputs = _all(definition.get("outputs"), contexts | {"steps": job.steps})
        assert commands_in(job.log) == []
        return job

    def _steps(self, job, steps, contexts, env):
        done, status = {}, "success"
        contexts = contexts | {"steps": done}
        for step in steps:
            if not job.is_lost and holds(step.get("if"), contexts, status):
                run = self._script if "run" in step else self._action
                outputs, outcome = run(job, step, contexts, env | _all(step.get("env"), contexts))
                done[step.get("id")] = {"outputs": outputs, "outcome": outcome}
                status = outcome if status == "success" else status
        return done, status

    def _action(self, job, step, contexts, env):
        uses, given = step["uses"], _all(step.get("with"), contexts)
        if uses.startswith("actions/checkout@"):
            clone = ["git", "clone", "-q", "--depth", given.get("fetch-depth", "1")]
            source = ["--branch", contexts["github"]["ref"], self.origin.as_uri()]
            subprocess.run([*clone, *source, job.folder / "work"], check=True)
            return {}, "success"
        if uses.startswith("actions/setup-python@"):
            return {"python-path": sys.executable}, "success"
        if uses.startswith("actions/cache/"):
            return self._cache(job, uses, given["key"], Path(given["path"])), "success"
        folder = job.folder / "work" / uses if uses.startswith("./") else self.published[uses]
        action = read(folder / "action.yml")
        assert given.keys() <= action["inputs"].keys()
        defaults = {
            name: expanded(one.get("default", ""), contexts) for name, one in action["inputs"].items()
        }
        # An action sees neither `secrets` nor `vars`.
        inner = {"github": contexts["github"] | {"action_path": str(folder)}, "inputs": defaults | given}
        done, status = self._steps(job, action["runs"]["steps"], inner, env)
        values = {name: output["value"] for name, output in action["outputs"].items()}
        return _all(values, inner | {"steps": done}), status

    def _cache(self, job, uses, key, path):
        assert len(key) <= 512 and "," not in key
        if uses.startswith("actions/cache/save@"):
            assert key not in self.cache and path.is_dir()
            self.cache[key] = path
            job.cache.append("saved")
        elif key in self.cache:
            path.parent.mkdir(exist_ok=True)
            path.symlink_to(self.cache[key])
            del job.env["PIP_FIND_LINKS"]  # so that an install would fail
            job.cache.append("restored")
            return {"cache-hit": "true"}
        return {}

    def _script(self, job, step, contexts, env):
        folder = Path(tempfile.mkdtemp(dir=job.folder))
        files = {name: folder / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
        for file in files.values():
            file.touch()
        (folder / "step.sh").write_text(expanded(step["run"], contexts))
        process = subprocess.Popen(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", folder / "step.sh"],
            cwd=job.folder / "work" / expanded(step.get("working-directory", "."), contexts),
            env=job.env | env | {name: str(file) for name, file in files.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        reader = threading.Thread(target=_listen, args=(process.stdout, job))
        reader.start()
        cancelled = self.cancel and self._cancels(job, process)
        process.wait()
        reader.join()
        job.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        job.env["PATH"] = os.pathsep.join([*files["GITHUB_PATH"].read_text().splitlines(), job.env["PATH"]])
        if step["name"] not in ("Find dayfly", "Install dayfly") or process.returncode:
            job.exits.append((step["name"], process.returncode))
        outcome = "cancelled" if cancelled else "failure" if process.returncode else "success"
        return outputs_in(files["GITHUB_OUTPUT"].read_text()), outcome

    def _cancels(self, job, process):
        """Signals go to the step's first process alone. Then its whole tree is killed."""
        wait_for(lambda: process.poll() is not None or self.cancel.once_logged in job.log, seconds=400)
        if process.poll() is not None:
            return False
        cancel, self.cancel = self.cancel, None
        for number, grace in zip((signal.SIGINT, signal.SIGTERM), cancel.graces, strict=True):
            process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace)
        if process.poll() is None:
            for one in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    one.kill()
        job.is_lost = cancel.loses_runner
        cancel.then()
        return True


def _listen(pipe, job):
    with pipe:
        for line in pipe:
            job.log += line.decode()


def _all(values, contexts):
    return {name: expanded(value, contexts) for name, value in (values or {}).items()}
