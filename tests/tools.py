"""What the tests need from the network. `python -m tests.tools` gets it first, as they run without one."""

import fcntl
import importlib
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from dayfly.components import registry
from dayfly.errors import suggest
from dayfly.stacks.engine import conda

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PYPROJECT["project"]["classifiers"]))
OLDEST_AND_NEWEST = (PYTHONS[0], PYTHONS[-1])
_THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def copy_checkout(target):
    """The working tree without what git ignores. The links stay links: the package is made of them."""
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.split("\0"):
        if name and (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name, follow_symlinks=False)


def conda_prefix(*specs):
    """The folder in which these conda-forge packages are installed."""
    return once(specs, lambda prefix: conda.install(specs, prefix, dependencies=True))


def own_environment(*pins):
    """The `bin` of a virtual environment for a vendor's client, whose pins may conflict with dayfly's."""

    def install(prefix):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
        pip = [sys.executable, "-m", "pip", "--python", prefix / "bin" / "python"]
        subprocess.run([*pip, "install", "-q", "--no-compile", *pins], check=True)

    return once(pins, install) / "bin"


def own_apt(scratch):
    """`apt-get`, with fresh package lists and downloads of its own: the host stays as it is."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    apt += ["-o", "APT::Sandbox::User=root"]
    subprocess.run([*apt, "update"], check=True)
    return apt


def installed(specs):
    """The folder that `once` has filled, or None."""
    return _prefix(specs) if (_prefix(specs) / "installed").exists() else None


def _prefix(specs):
    return CACHE / "tools" / "+".join(specs).replace("=", "-")


def once(specs, install):
    prefix = _prefix(specs)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed(specs):
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix)
            (prefix / "installed").touch()
    return prefix


def minio():
    return conda_prefix("minio-server") / "bin" / "minio"


def shellcheck():
    return conda_prefix("shellcheck") / "bin" / "shellcheck"


def python(version):
    is_this = version == _THIS_PYTHON
    return Path(sys.executable) if is_this else conda_prefix(f"python={version}") / "bin" / "python"


def wheelhouse(version=_THIS_PYTHON):
    """Wheels of what dayfly depends on, to install it into new environments of that Python."""
    folder, wanted = CACHE / f"wheels-{version}", (ROOT / "constraints.txt").read_text()
    stamp = folder / "constraints.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        needed = PYPROJECT["project"]["dependencies"] + PYPROJECT["build-system"]["requires"]
        pip = [sys.executable, "-m", "pip", "--python", python(version), "download", "-q", "-d", folder]
        subprocess.run([*pip, "--only-binary", ":all:", "-c", ROOT / "constraints.txt", *needed], check=True)
        stamp.write_text(wanted)
    return folder


def model():
    """Loaded as the recipes load it. A snapshot would need a list of its files, which a mirror may lack."""
    import transformers

    transformers.utils.logging.disable_progress_bar()
    transformers.AutoTokenizer.from_pretrained(MODEL)
    transformers.AutoModelForCausalLM.from_pretrained(MODEL)


def prepare(target):
    """`target` is `quick`, `all` or a provider. The quick tests need neither root nor apt."""
    if target not in ("quick", "all", *registry.NAMES):
        sys.exit(f"`{target}` is not a provider. {suggest(target, registry.NAMES)}")
    minio()
    shellcheck()
    folders = ["health"]
    if target != "quick":
        wheelhouse()
        model()
        folders += ["*/**"] if target == "all" else ["clouds/rig", f"clouds/{target}"]
    if target == "all":
        for version in OLDEST_AND_NEWEST:
            python(version)
            wheelhouse(version)
    for module in (module for folder in folders for module in sorted(ROOT.glob(f"tests/{folder}/tools.py"))):
        importlib.import_module(".".join(module.relative_to(ROOT).with_suffix("").parts)).prepare()


if __name__ == "__main__":
    prepare(*sys.argv[1:])
