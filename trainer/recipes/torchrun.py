"""Runs a module in a process for each GPU of each node, and passes SIGTERM on to them."""

import contextlib
import logging
import os
import signal
import socket
import sys
from typing import NoReturn

import psutil
import torch

from dayfly.errors import DayflyError
from dayfly.trainer.recipes.distributed import STOPPED


def start(processes: int, nodes: int, module: str, *given: str) -> NoReturn:
    if torch.__version__ < "2.9":  # torch compares these as versions
        raise DayflyError(f"several GPUs need torch 2.9, not {torch.__version__}", "Use a newer `image`.")
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    address, port = choose_interface()
    os.environ.setdefault("OMP_NUM_THREADS", str(max(torch.get_num_threads() // processes, 1)))
    arguments = [f"--nnodes={nodes}", f"--node-rank={os.environ.get('DAYFLY_NODE_RANK', 0)}"]
    arguments += [f"--nproc-per-node={processes}", f"--master-addr={address}", f"--master-port={port}"]
    # torchrun would kill the workers 30 s after SIGTERM, but the agent decides how long a save may take.
    arguments += ["--signals-to-handle=SIGINT"]
    signal.signal(signal.SIGTERM, _pass_on)
    logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.CRITICAL)
    try:
        run.main([*arguments, "--module", module, *given])
    except ChildFailedError as error:
        codes = [128 - one.exitcode if one.exitcode < 0 else one.exitcode for one in error.failures.values()]
        sys.exit(max(codes, key=lambda code: (code != STOPPED, code)))
    sys.exit(0)


def choose_interface() -> tuple[str, str]:
    """Points gloo and NCCL at the interface that leads to node 0, and returns its address and port."""
    address = os.environ.get("DAYFLY_MASTER_ADDR", "127.0.0.1")
    port = os.environ.get("DAYFLY_MASTER_PORT", "29500")
    if interface := _interface_towards(address, int(port)):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)  # its own guess is by the host's name
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    return address, port


def _pass_on(*_: object) -> None:
    if not (workers := psutil.Process().children()):
        sys.exit(STOPPED)
    for worker in workers:
        with contextlib.suppress(psutil.Error):
            worker.terminate()


def _interface_towards(address: str, port: int) -> str | None:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((address, port))  # picks a route, and sends nothing
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if own in (one.address for one in found)), None)
