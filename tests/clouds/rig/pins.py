"""`python -m tests.clouds.rig.pins` rewrites the agent's requirements from constraints.txt."""

import hashlib
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from dayfly.cloud_init.downloads import PYTHON_VERSION
from tests import tools

NEEDED = ("cryptography", "inotify_simple", "obstore", "pathspec", "psutil", "pydantic")
REQUIREMENTS = tools.ROOT / "cloud-init/agent-requirements.txt"
GLIBC_MINORS = (28, 39)  # the wheels that the oldest and the newest host image prefer


def download(folder, arguments, glibc_minor):
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc_minor + 1))]
    command = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", folder]
    command += [
        f"--python-version={PYTHON_VERSION}",
        *(f"--platform={p}_x86_64" for p in reversed(platforms)),
    ]
    subprocess.run([*command, *arguments], check=True)


def main():
    hashes = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for minor in GLIBC_MINORS:
            download(folder, ["-c", tools.ROOT / "constraints.txt", *NEEDED], minor)
        for wheel in sorted(Path(folder).iterdir()):
            pin = "==".join(wheel.name.split("-")[:2]).replace("_", "-")
            hashes[pin].append(f"--hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}")
    REQUIREMENTS.write_text("".join(f"{pin} {' '.join(found)}\n" for pin, found in hashes.items()))


if __name__ == "__main__":
    main()
