"""Where `setup` and `run` execute: their variables, and a virtual environment or a container."""

import importlib.metadata
import json
import os
import re
import shlex
import site
import sys
import sysconfig
import uuid
import venv
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dayfly.market.cost import usd
from dayfly.market.gpus import GPUS
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest, FrozenRun
from dayfly.spec import arguments, expansion, trial
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.job import container, stack_hook
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.nodes import LOOPBACK, Rendezvous, free_port

_AGENT_ONLY = re.compile(
    r"(AWS|GOOGLE|CLOUDSDK|SPACES)_(?!EC2_METADATA_DISABLED|CA_BUNDLE)\w+|PYTHON(HOME|PATH)|OLDPWD|PWD"
    r"|DAYFLY_(IS_CONTAINER|IS_VM|ENV_FILE\w+|RESUMED|TRIAL\w*)"
)
Env = Mapping[str, str]
PROBE = "the bench's probe"
_LENIENT = b'mkdir() { command mkdir -p "$@"; }; export -f mkdir; '
# torch then takes its prebuilt kernels. By default it builds some on first use, even for a plain `bmm`.
_WITHOUT_COMPILER = {"TORCH_DISABLE_NATIVE_JIT": "1"}
_OWN_VENV = re.compile(r"^[^#\n]*((?<!\S)(?!/)\S*\.venv/bin|\buv venv\b)", re.MULTILINE)
_HERE = Path(__file__).parent
_REQUIREMENTS = _HERE.parents[1] / "recipes" / "requirements.txt"
# An image's own torch is built for its GPUs, so it stays.
_INSTALL_IN_IMAGE = """
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dayfly: recipes need Python 3.11+")'
python3 -c 'import torch' 2>/dev/null && set -- "${@/#torch==*/torch}"
python3 -m pip install "$@"
"""


@dataclass(frozen=True)
class Command:
    name: str
    argv: list[str]
    env: Env = field(repr=False)
    in_container: bool = False
    script: Path | None = None
    no_compiler: Path | None = None  # the file that compiler.sh leaves if it has failed

    def accept_existing_folders(self) -> None:
        """Makes the script's `mkdir` act as `mkdir -p`. It adds no line, so errors keep their numbers."""
        if self.script and not (text := self.script.read_bytes()).startswith(_LENIENT):
            self.script.write_bytes(_LENIENT + text)

    def variables(self, is_resumed: bool) -> dict[str, str]:
        late = {"DAYFLY_RESUMED": "1"} if is_resumed else {}
        if self.no_compiler and self.no_compiler.exists():
            late |= _WITHOUT_COMPILER
        return {**(container.carried(late) if self.in_container else late), **self.env}


def variables(
    run: FrozenRun, request: AttemptRequest, machine: Machine, secrets: Env, rendezvous: Rendezvous | None
) -> dict[str, str]:
    """The variables that the job gets on top of the machine's own environment."""
    rendezvous = rendezvous or Rendezvous(0, (LOOPBACK,), free_port())
    own = {
        "DAYFLY_OUTPUT_DIR": str(machine.output),
        "DAYFLY_CHECKPOINT_DIR": str(machine.checkpoints),
        "DAYFLY_INPUT_DIR": str(machine.inputs),
        "DAYFLY_SCRATCH_DIR": str(machine.scratch),
        "DAYFLY_METRICS_FILE": str(machine.metrics),
        "DAYFLY_RUN_ID": run.run_id,
        "DAYFLY_ATTEMPT": str(request.number),
        "DAYFLY_GPU_COUNT": str(request.offer.gpu_count),
        "DAYFLY_HOURLY_USD": f"{usd(request.offer.hourly_usd * len(rendezvous.addresses))}",
        "DAYFLY_NODE_RANK": str(rendezvous.rank),
        "DAYFLY_NUM_NODES": str(len(rendezvous.addresses)),
        "DAYFLY_NODE_ADDRS": " ".join(rendezvous.addresses),
        "DAYFLY_MASTER_ADDR": rendezvous.addresses[0],
        "DAYFLY_MASTER_PORT": str(rendezvous.port),
        **trial.variables(run.spec),
    }
    given = {name: expansion.expanded(text, own) for name, text in run.spec.env.items()}
    return {"PYTHONUNBUFFERED": "1", **given, **secrets, **own}


def commands(
    run: FrozenRun, machine: Machine, job_env: Env, reuse_packages: bool, offer: Offer
) -> list[Command]:
    """The commands of an attempt, in order. The last one is the job. Another call keeps what is installed."""
    spec = run.spec
    kept = {name: value for name, value in os.environ.items() if not _AGENT_ONLY.fullmatch(name)}
    machine_env = {"HOME": str(Path.home()), **kept}
    vendor = _vendor(offer)
    if spec.runs_our_code:
        job_env = {**_for_recipe(spec, vendor, machine), **job_env}
    if spec.image and "DAYFLY_IS_CONTAINER" in os.environ:  # the platform has started that very image
        for_python = _only(os.environ, "PYTHONPATH") | _only(os.environ, "PYTHONHOME")
        return _image_commands(spec, machine, machine.root, {**machine_env, **for_python, **job_env})
    if spec.image:
        return _in_container(spec, spec.image, vendor, machine, machine_env, job_env)
    return _in_venv(spec, offer, machine, machine_env, job_env, has_packages(reuse_packages))


def _vendor(offer: Offer) -> str | None:
    return GPUS[offer.gpu].vendor if offer.gpu in GPUS else None


def _for_recipe(spec: JobSpec, vendor: str | None, machine: Machine) -> dict[str, str]:
    is_paid_for = vendor and machine.gpu_device(vendor).exists() and spec.health.enforce
    return _WITHOUT_COMPILER | ({"DAYFLY_NEEDS_GPU": "1"} if is_paid_for else {})


def has_packages(reuse_packages: bool) -> bool:
    """Whether the job sees the packages of the agent's own Python."""
    return reuse_packages or bool(os.environ.get("DAYFLY_AGENT_PYTHON"))


def _in_venv(
    spec: JobSpec, offer: Offer, machine: Machine, machine_env: Env, job_env: Env, reuse_packages: bool
) -> list[Command]:
    folder = machine.root / "venv"
    python, uv = str(folder / "bin" / "python"), str(machine.uv)
    path = (
        folder / "bin",
        _spare_pip(machine.root, python),
        machine_env.get("PATH", os.defpath),
        machine.uv.parent,
    )
    env = {**machine_env, "PATH": os.pathsep.join(map(str, path)), "VIRTUAL_ENV": str(folder)}
    env |= {**_for_uv(spec, folder), **job_env}
    version = sys.version.split()[0]
    own_python = spec.accepts_python(version)
    job = _job_commands(spec, machine, machine.root, python, env)
    hooking = _hooking(python, machine, machine.root, env)
    if spec.setup:  # in which uv makes the environment anew, if the project wants another Python
        then_hook = ["bash", "-c", f'"$@" || exit; {shlex.join(hooking.argv)}', "bash"]
        job[0] = replace(job[0], argv=[*then_hook, *job[0].argv])
    if offer.gpu_count:
        job = _with_compiler(job, python, machine.root, env)
    if reuse_packages and own_python:
        if not folder.exists():  # uv may since have made it anew, for another Python
            stack_hook.install(_layer_on_this_python(folder), machine.root)
        return job
    if reuse_packages:
        create = [f"python{spec.python}", "-m", "venv", str(folder)]
        install = [python, "-m", "pip", "install", "-r", str(_REQUIREMENTS)]
    else:
        # Not the image's Python: it may lack the headers that Triton and others compile against.
        wanted = version if own_python else spec.python
        create = [uv, "venv", "--quiet", "--no-config", "--no-project", "--seed", "--managed-python"]
        create += [f"--python={wanted}", str(folder)]
        install = [uv, "pip", "install", "--no-config", f"--python={python}", "-r", str(_REQUIREMENTS)]
        if _vendor(offer) == "amd":  # the default build is for CUDA
            install.append("--torch-backend=auto")
    found = [Command("creating the virtual environment", create, env)]
    found.append(hooking)
    if spec.runs_our_code:
        found.append(Command("installing the recipe", install, env))
    return found + job


def _for_uv(spec: JobSpec, folder: Path) -> dict[str, str]:
    """Points `uv sync` and `uv run` at the job's environment.

    Not if the job makes or names one of its own, nor for a recipe, whose packages a sync would remove.
    """
    if spec.runs_our_code or _OWN_VENV.search(f"{spec.setup}\n{spec.run}"):
        return {}
    return {"UV_PROJECT_ENVIRONMENT": str(folder)} | ({"UV_PYTHON": spec.python} if spec.python else {})


def _spare_pip(root: Path, python: str) -> Path:
    """A folder for PATH. An environment that uv made anew has no pip, and the next on PATH is the user's."""
    folder, python = root / "spare-bin", shlex.quote(python)
    folder.mkdir(exist_ok=True)
    text = f'#!/bin/sh\n{python} -m ensurepip --default-pip >/dev/null && exec {python} -m pip "$@"\n'
    for name in ("pip", "pip3"):
        _write_script(folder / name, text)
    return folder


def _write_script(path: Path, text: str) -> Path:
    """Replaces the file, since bash may still be reading the old one."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    draft.write_text(text, encoding="utf-8")
    draft.chmod(0o755)
    return draft.replace(path)


def _in_container(
    spec: JobSpec, image: str, vendor: str | None, machine: Machine, machine_env: Env, job_env: Env
) -> list[Command]:
    folder, our_code = container.folder_in(machine.root), machine.root / "agent"
    shared = machine.output, machine.checkpoints, machine.inputs, machine.scratch, machine.metrics, our_code
    create = ["bash", str(_HERE / "docker.sh"), vendor or "none", image]
    create += container.create_arguments(machine.root, image, vendor, machine.work, shared)
    docker_env = {**machine_env, **_only(job_env, "DOCKER_AUTH_CONFIG")}
    docker_env |= _only(job_env, "DAYFLY_CHECKPOINT_DIR")  # by which the job's processes are found
    found = [Command("creating the container", create, docker_env)]
    enter = [sys.executable, "-EP", container.__file__, str(folder)]
    for command in _image_commands(spec, machine, folder, {**_only(machine_env, "PIP_INDEX_URL"), **job_env}):
        env = {**machine_env, **container.carried(command.env)}
        found.append(replace(command, argv=[*enter, *command.argv], env=env, in_container=True))
    return found


def _image_commands(spec: JobSpec, machine: Machine, folder: Path, env: Env) -> list[Command]:
    env = {"PIP_BREAK_SYSTEM_PACKAGES": "1", **env}
    found = _job_commands(spec, machine, folder, "python3", env)
    found = _with_compiler(found, "python3", folder, env)
    if spec.runs_our_code:
        install = ["bash", "-ec", _INSTALL_IN_IMAGE, "install", *_REQUIREMENTS.read_text().split()]
        found.insert(0, Command("installing the recipe", install, env))
    return [_hooking("python3", machine, folder, env), *found]


def _hooking(python: str, machine: Machine, folder: Path, env: Env) -> Command:
    """It may fail, since an image need not have Python."""
    script = machine.root / "agent" / "dayfly" / "trainer" / "agent" / "job" / "stack_hook.py"
    argv = ["bash", "-c", '"$@" >/dev/null 2>&1 || true', "bash", python, str(script), str(folder)]
    return Command("preparing for stack dumps", argv, env)


def _with_compiler(job: list[Command], python: str, folder: Path, env: Env) -> list[Command]:
    """Puts the search for a C compiler before the job. Only a rented machine gets one installed."""
    missing, is_rented = folder / "no-compiler", os.environ.keys() & {"DAYFLY_IS_VM", "DAYFLY_IS_CONTAINER"}
    argv = ["bash", str(_HERE / "compiler.sh"), python, str(missing), "yes" if is_rented else "no"]
    return [
        Command("looking for a C compiler", argv, env),
        *(replace(one, no_compiler=missing) for one in job),
    ]


def _job_commands(spec: JobSpec, machine: Machine, folder: Path, python: str, env: Env) -> list[Command]:
    found = []
    spec = spec.model_copy(update={"args": tuple(expansion.expanded(word, env) for word in spec.args)})
    for name, text in (("setup", spec.setup), ("run", arguments.script(spec))):
        if text:
            script = _write_script(folder / f"{name}.sh", f"{text}\n")
            found.append(Command(name, ["bash", "-e", "-o", "pipefail", str(script)], env, script=script))
    if spec.function:
        file, _, function = spec.function.rpartition(":")
        call = machine.root / "agent" / "dayfly" / "trainer" / "agent" / "job" / "call_function.py"
        argv = [python, str(call), file, function, json.dumps(spec.args)]  # a container takes no empty word
        found.append(Command(spec.function, argv, env))
    if spec.recipe:
        settings = folder / "recipe.json"
        settings.write_text(spec.recipe.model_dump_json(), encoding="utf-8")
        command = [python, "-m", "dayfly.trainer.recipes", str(settings)]
        found.append(Command(f"recipe {spec.recipe.kind}", command, _with_our_code(env, machine)))
    bench = [python, "-m", "dayfly.trainer.bench"]
    if spec.is_built_in_bench:
        settings = folder / "bench.json"
        resolved = spec.bench.model_copy(update={"checkpoint_seconds": spec.bench.saves_every})
        settings.write_text(resolved.model_dump_json(), encoding="utf-8")
        found.append(Command("the bench", [*bench, "work", str(settings)], _with_our_code(env, machine)))
    if spec.bench.kind in ("speed", "interrupt"):
        found.insert(-1, Command(PROBE, [*bench, "probe"], _with_our_code(env, machine)))
    return found


def _with_our_code(env: Env, machine: Machine) -> dict[str, str]:
    return {**env, "PYTHONPATH": str(machine.root / "agent"), "PYTHONSAFEPATH": "1"}


def _only(variables: Env, name: str) -> dict[str, str]:
    return {name: variables[name]} if name in variables else {}


def _layer_on_this_python(folder: Path) -> Path:
    """A new environment that sees our packages. pip installs into it, and never uninstalls outside it.

    Returns its own folder of packages.
    """
    venv.create(folder, symlinks=True)
    sites = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "launcher.pth").write_text("".join(f"import site; site.addsitedir({s!a})\n" for s in sites))
    # Our own `pip` or `torchrun` would run in our environment, not the job's.
    scripts = {entry.name: entry for entry in importlib.metadata.entry_points(group="console_scripts")}
    if "pip" in scripts:
        scripts |= dict.fromkeys(("pip3", f"pip3.{sys.version_info.minor}"), scripts["pip"])
    python = shlex.quote(str(folder / "bin" / "python"))
    for name, entry in scripts.items():
        script = folder / "bin" / name
        if entry.attr and "/" not in name and not script.exists():
            script.write_text(
                f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n"
                f"import sys\nfrom {entry.module} import {entry.attr.partition('.')[0]}\n"
                f"if __name__ == '__main__':\n    sys.exit({entry.attr}())\n"
            )
            script.chmod(0o755)
    return packages
