"""The one offer of `local`, if this computer can run the job."""

import importlib.util
import os
import socket
import subprocess
import sys

from dayfly.components.local.options import LocalOptions
from dayfly.components.model import JobRequest
from dayfly.errors import UsageError, install_hint
from dayfly.home import home
from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec


def offers(job: JobRequest[LocalOptions]) -> list[Offer]:
    spec = job.spec
    if not job.offline:
        _check(spec)
    offer = Offer(
        provider="local",
        region="local",
        instance_type="local",
        market=spec.markets[0],
        gpu_count=_usable_gpus() // spec.nodes,
        rates={"compute": job.options.rate},
        place={"host": socket.gethostname(), "folder": str(home() / "machines")},
    )
    return [offer]


def _check(spec: JobSpec) -> None:
    own_python = spec.accepts_python(sys.version.split()[0])
    # Without -I, an ensurepip.py in the current folder would run.
    if not own_python and _output([f"python{spec.python}", "-I", "-c", "import ensurepip"]) is None:
        hint = "Install it, or remove `python`."
        raise UsageError(f"`python{spec.python}` does not run on this computer", hint)
    if spec.recipe and own_python and not spec.setup:
        quantizer = ["bitsandbytes"] if spec.recipe.tuning == "qlora" else []
        for module in ("torch", "transformers", "peft", "PIL", *quantizer):
            if importlib.util.find_spec(module) is None:
                raise UsageError(f"a recipe on `local` needs {module}", install_hint("trainer"))
    if spec.is_built_in_bench and own_python and not (spec.setup or importlib.util.find_spec("torch")):
        raise UsageError("a bench on `local` needs torch", install_hint("trainer"))


def uses_buckets(spec: JobSpec) -> bool:
    return any(place and place.scheme != "file" for place in (spec.storage, *spec.inputs.values()))


def gpus() -> list[str]:
    return (_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]) or "").splitlines()


def _usable_gpus() -> int:
    listed, chosen = len(gpus()), os.environ.get("CUDA_VISIBLE_DEVICES")
    return min(listed, len(chosen.split(","))) if chosen else listed


def _output(command: list[str]) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None
