"""Builds what the rig needs, once, under `.cache/rig/`. This is its only use of the network."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from dayfly.cloud_init.downloads import PYTHON_VERSION, UV_VERSION
from tests import tools
from tests.clouds.rig import pins

CACHE = tools.CACHE / "rig"
SUITE = "bookworm"
# What every stock GPU image has. The host need not have nspawn: it is run from this tree.
PACKAGES = (
    "apt ca-certificates cloud-init curl dbus mount procps python3 systemd systemd-container systemd-sysv"
    " unattended-upgrades"
)
# Not installed, but in the guest's only apt source.
ON_OFFER = "docker.io g++ libc6-dev libpython3-dev"
PYTHONS = (PYTHON_VERSION, "3.11.16")  # the agent's, and another for a job


def prepare():
    if not why_not():
        _cached(root_file_system(), _build_root)
        _cached(mirror_files(), _build_mirror)


def why_not():
    """Why this machine cannot build or boot guests, or None."""
    if os.geteuid() != 0:
        return "booting a guest needs root"
    if not shutil.which("apt-get"):
        return "building a guest needs apt-get"
    return None


def root_file_system():
    return CACHE / _name("root", SUITE, PACKAGES, ON_OFFER)


def mirror_files():
    return CACHE / _name("mirror", UV_VERSION, PYTHONS, pins.REQUIREMENTS.read_text())


def _name(kind, *recipe):
    return f"{kind}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"


def _cached(target, build):
    CACHE.mkdir(parents=True, exist_ok=True)
    with Path(f"{target}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                build(Path(scratch) / "result", Path(scratch))
                (Path(scratch) / "result").rename(target)


def _build_root(root, scratch):
    apt = tools.own_apt(scratch)
    subprocess.run([*apt, "download", "mmdebstrap"], cwd=scratch, check=True)
    subprocess.run(["dpkg", "-x", *scratch.glob("mmdebstrap_*.deb"), scratch / "tools"], check=True)

    # The host's mirror and proxy, where it has them for this suite; else mmdebstrap's own default.
    files = [Path("/etc/apt/sources.list"), Path("/etc/apt/sources.list.d/debian.sources")]
    sources = [file for file in files if file.exists() and re.search(rf"\b{SUITE}\b", file.read_text())]
    wanted = ["Acquire::http", "Acquire::https", "Acquire::Check-Date", "Acquire::Check-Valid-Until"]
    settings = subprocess.check_output(["apt-config", "dump", "--no-empty", *wanted], text=True)
    (scratch / "apt.conf").write_text(settings + 'APT::Sandbox::User "root";\n')
    options = ["--quiet", "--mode=root", "--variant=essential", f"--include={PACKAGES}"]
    options += [f"--aptopt={scratch}/apt.conf", "--dpkgopt=force-unsafe-io"]
    download = f'apt-get -qq install --download-only -o Dir::Cache::Archives="$1/srv/debs" {ON_OFFER}'
    options += [
        f'--customize-hook=mkdir -p "$1/srv/debs/partial" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG {download}'
    ]
    mmdebstrap = scratch / "tools/usr/bin/mmdebstrap"
    subprocess.run(["unshare", "--mount", mmdebstrap, *options, SUITE, root, *sources], check=True)
    (root / "etc/apt/apt.conf.d/99mmdebstrap").unlink()
    for source in (root / "etc/apt/sources.list.d").iterdir():
        source.unlink()
    (root / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/srv/debs ./\n")
    (root / "srv/debs/Packages").write_text("\n".join(map(_apt_entry, (root / "srv/debs").glob("*.deb"))))


def _apt_entry(deb):
    control, data = subprocess.check_output(["dpkg-deb", "--field", deb], text=True), deb.read_bytes()
    return f"{control}Filename: ./{deb.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"


def _build_mirror(folder, scratch):
    """The real programs, from the package indexes, packed the way their makers' release pages have them."""
    pins.download(folder, ["-r", pins.REQUIREMENTS], pins.GLIBC_MINORS[0])
    pins.download(folder, ["pip", "setuptools", "wheel"], pins.GLIBC_MINORS[0])
    pins.download(scratch, [f"uv=={UV_VERSION}"], pins.GLIBC_MINORS[0])
    with zipfile.ZipFile(next(scratch.glob("uv-*.whl"))) as wheel:
        uv = Path(wheel.extract(f"uv-{UV_VERSION}.data/scripts/uv", scratch))
    uv.chmod(0o755)
    with tarfile.open(folder / "uv.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(uv, "uv-x86_64-unknown-linux-gnu/uv")

    def wanted(entry):
        return None if re.search(r"^python/(share|conda-meta)|\.a$|__pycache__", entry.name) else entry

    for version in PYTHONS:
        with tarfile.open(folder / f"cpython-{version}.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(tools.conda_prefix(f"python={version}"), "python", filter=wanted)


if __name__ == "__main__":
    prepare()
