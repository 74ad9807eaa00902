"""Runs one command in the job's container, under the supervisor.

`setup` and `run` share a container, which is started once for each. Variables, output and signals go through
two named pipes, so Docker stores no secret, and the container ends as soon as this process does.
"""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

if __name__ == "__main__":  # it runs as a script, in the job's folder
    sys.path.insert(0, str(Path(__file__).parents[4]))

from dayfly.trainer.agent.job.background import Background

NAME = "dayfly-job"
REPORT = "DAYFLY_CONTAINER_REPORT"  # like the supervisor's, for the processes in the container
BESIDE = "--beside"  # in place of the folder: run the command in the container as it is running
_STOP_SECONDS = 10
_INIT = "container_init.sh"
# The job's variables come under this prefix: its PATH or LD_PRELOAD is meant for the image, not for us.
_PREFIX = "DAYFLY_IN_CONTAINER_"


def carried(variables: Mapping[str, str]) -> dict[str, str]:
    return {_PREFIX + name: value for name, value in variables.items()}


def folder_in(root: Path) -> Path:
    return root / "container"


def create_arguments(
    root: Path, image: str, vendor: str | None, work: Path, shared: Iterable[Path]
) -> list[str]:
    """For `docker create`. Paths are the same inside. The rest of `root` has secrets, and is not mounted."""
    folder = folder_in(root)
    folder.mkdir(exist_ok=True)
    init = shutil.copy(Path(__file__).with_name(_INIT), folder)
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return [
        *(f"--name={NAME}", "--user=0:0", "--log-driver=none", "--no-healthcheck"),
        # Data loaders and NCCL need more shared and locked memory, and more open files, than Docker gives.
        *("--network=host", "--ipc=host", f"--ulimit=memlock={memlock}", f"--ulimit=nofile={open_files}"),
        *_gpu_options(vendor),
        *_rdma_options(),
        *(f"--volume={path}:{path}" for path in (folder, work, *shared)),
        *(f"--workdir={work}", "--entrypoint=bash", image, str(init), str(folder)),
    ]


def _gpu_options(vendor: str | None) -> list[str]:
    if vendor == "amd":
        return ["--device=/dev/kfd", "--device=/dev/dri", "--security-opt=seccomp=unconfined"]
    if vendor == "nvidia":
        # With --gpus alone, a `systemctl daemon-reload` takes the GPUs from a running container.
        return ["--gpus=all", *_devices("nvidia*")]
    return []


def _rdma_options() -> list[str]:
    """For InfiniBand, RoCE and EFA. Without them NCCL falls back to TCP, and says nothing."""
    devices = _devices("infiniband/*")
    return [*devices, *_devices("gdrdrv"), "--cap-add=IPC_LOCK"] if devices else []


def _devices(pattern: str) -> list[str]:
    return [f"--device={path}" for path in sorted(Path("/dev").glob(pattern)) if path.is_char_device()]


@contextlib.contextmanager
def kept_running(root: Path, env: Mapping[str, str]) -> Iterator[None]:
    """Between steps the container is stopped, and no command could enter it."""
    command = [sys.executable, "-EP", __file__, str(folder_in(root)), "sleep", str(2**31 - 1)]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, env=env, stdin=quiet, stdout=quiet, start_new_session=True)
    try:
        yield
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        process.kill()
        process.wait()
        subprocess.run(["docker", "kill", NAME], capture_output=True)


def _machine_env() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_PREFIX)}


def _instructions(command: Iterable[str]) -> bytes:
    variables = [f"{k.removeprefix(_PREFIX)}={v}" for k, v in os.environ.items() if k.startswith(_PREFIX)]
    return b"".join(os.fsencode(entry) + b"\0" for entry in (*variables, "", *command, ""))


def beside(command: Sequence[str]) -> int:
    ask = ["docker", "inspect", "--format={{.State.Running}}", NAME]
    while shutil.which("docker") is None or b"true" not in _output_of(ask):
        time.sleep(0.5)
    script = Path(__file__).with_name("container_exec.sh").read_text()
    enter = ["docker", "exec", "--interactive", NAME, "bash", "-c", script]
    process = subprocess.Popen(enter, env=_machine_env(), stdin=subprocess.PIPE)
    assert process.stdin
    process.stdin.write(_instructions(f".{word}" for word in command))  # an empty word would end the list
    process.stdin.flush()
    return process.wait()


def _output_of(command: Sequence[str]) -> bytes:
    return subprocess.run(command, env=_machine_env(), capture_output=True).stdout


def main(folder: Path, command: Sequence[str]) -> int:
    control, output = _new_pipe(folder / "control"), _new_pipe(folder / "output")
    report, stopping = os.environ.get(REPORT), threading.Event()
    (folder / "ended").unlink(missing_ok=True)
    (folder / "stopping").unlink(missing_ok=True)
    if report:
        (folder / "judged").touch()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

    def instruct() -> None:
        with open(control, "wb", closefd=False) as pipe:
            pipe.write(_instructions(command))
        stopping.wait()
        os.write(control, b"T")

    def relay(pipe: int) -> None:
        while data := os.read(pipe, 2**16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def judge(init: int, report: Path) -> None:
        background = Background(init, own=str(folder / _INIT))
        while not (folder / "ended").exists():
            time.sleep(background.watch())
        if not background.settle(report, stopping.is_set):
            while not background.is_empty():  # the agent stops them as it would the job
                time.sleep(0.1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), control)  # closes the pipe, which ends the container

    def docker(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["docker", *words, NAME], env=_machine_env(), capture_output=True)

    reader = threading.Thread(target=relay, args=(os.open(folder / "output", os.O_RDONLY),), daemon=True)
    reader.start()
    done = docker("start")
    if done.returncode == 0:
        if report and (init := docker("inspect", "--format={{.State.Pid}}").stdout.strip()).isdigit():
            threading.Thread(target=judge, args=(int(init), Path(report)), daemon=True).start()
        else:
            (folder / "judged").unlink(missing_ok=True)
        threading.Thread(target=instruct, daemon=True).start()
        done = docker("wait")
        if done.returncode and stopping.wait(1):  # the supervisor's SIGTERM ended the client
            done = docker("wait")
    if done.returncode:
        print(done.stderr.decode(errors="replace").strip(), flush=True)
        if b'"bash"' in done.stderr:
            print("dayfly: the image has no bash, which `setup` and `run` need", flush=True)
        return 125  # as `docker run` does when the fault is not the command's
    os.close(output)
    reader.join()
    return int(done.stdout)


def _new_pipe(path: Path) -> int:
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)


if __name__ == "__main__":
    sys.exit(beside(sys.argv[2:]) if sys.argv[1] == BESIDE else main(Path(sys.argv[1]), sys.argv[2:]))
