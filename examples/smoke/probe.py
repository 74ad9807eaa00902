"""The smoke test's job. It looks at the rented machine, and writes what it finds to probe.json."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

Outcome = tuple[bool | None, str]
OUTPUT, SCRATCH = (Path(os.environ[f"DAYFLY_{name}_DIR"]) for name in ("OUTPUT", "SCRATCH"))
# For the agent's Python, which has the machine's storage keys.
WRITE_OUTSIDE = """
import sys
from pathlib import Path
from dayfly.errors import StoreError
from dayfly.record.store import Store, is_refusal
from dayfly.trainer.agent.machine import Machine
settings = Machine(Path(sys.argv[1])).settings()
store, key = Store(settings.storage, settings.access), f"checks/{settings.run_id}"
try:
    store.put(key, b"")
except StoreError as error:
    sys.exit(0 if is_refusal(error) else error.what)
store.delete(key)
sys.exit("the write was accepted")
"""


def run(*command: str, cwd: Path | None = None) -> Outcome:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=90)
    return done.returncode == 0, (done.stdout + done.stderr).strip()[-300:]


def agent() -> tuple[Path, list[str]]:
    """The folder in /proc and the command of the agent that started this job."""
    process = Path("/proc/self")
    while "dayfly.trainer.agent" not in (command := (process / "cmdline").read_text().split("\0")[:-1]):
        process = Path("/proc", (process / "stat").read_text().rpartition(")")[2].split()[1])
    return process, command


def gpu() -> Outcome:
    return run("nvidia-smi", "--query-gpu=name,driver_version,memory.used", "--format=csv,noheader")


def compiler() -> Outcome:
    (source := SCRATCH / "module.c").write_text("#include <Python.h>\n")
    headers = f"-I{sysconfig.get_path('include')}"
    return run(os.environ.get("CC", "gcc"), "-shared", "-fPIC", headers, str(source), "-o", f"{source}.so")


def open_files() -> Outcome:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit > 1024, f"{limit:,}"


def disks() -> Outcome:
    (cache := Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")).mkdir(exist_ok=True)
    folders = {"outputs": OUTPUT, "caches": cache, "scratch": SCRATCH}
    free = {name: shutil.disk_usage(folder).free // 10**9 for name, folder in folders.items()}
    began, megabytes = time.monotonic(), 64
    with (path := OUTPUT / "speed.tmp").open("wb") as file:
        file.write(os.urandom(2**20) * megabytes)
        os.fsync(file.fileno())
    speed = megabytes / (time.monotonic() - began)
    path.unlink()
    sizes = ", ".join(f"{name} {size} GB" for name, size in free.items())
    return free["caches"] >= free["outputs"] * 0.8 >= 12, f"{sizes} free; {speed:.0f} MiB/s"


def storage_keys() -> Outcome:
    process, command = agent()
    return run(command[0], "-E", "-c", WRITE_OUTSIDE, command[-1], cwd=process / "cwd")


def user() -> Outcome:
    return os.getuid() == 0, ""


def upgrades() -> Outcome:
    _, setting = run("apt-config", "dump", "APT::Periodic::Enable")
    return '"0"' in setting or not Path("/run/systemd/system").exists(), setting


def firewall() -> Outcome:
    _, rules = run("iptables", "-w", "-t", "mangle", "-S", "PREROUTING")
    return "-j DROP" in rules, ""


def main() -> None:
    found = {}
    for check in (gpu, user, compiler, open_files, disks, upgrades, storage_keys, firewall):
        try:
            found[check.__name__] = check()
        except (OSError, subprocess.TimeoutExpired) as error:
            found[check.__name__] = False, str(error)
    (OUTPUT / "probe.json").write_text(json.dumps(found))


def crash() -> None:
    """Leaves an output that only the volume has."""
    (OUTPUT / "model").write_text("weights")
    os.kill(int(agent()[0].name), signal.SIGKILL)


if __name__ == "__main__":
    crash() if sys.argv[1:] == ["crash"] else main()
