"""The local machine as three dynamic resources, so that it needs no Pulumi plugin."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from pulumi import dynamic
from uv import find_uv_bin

from dayfly.cloud_init.render import Guest
from dayfly.components.local import inventory
from dayfly.components.local.offers import uses_buckets
from dayfly.components.local.options import LocalOptions
from dayfly.components.machine import FixedProvider, Machine, MachineArgs, host_guest_sh, refreshed
from dayfly.home import write_private

# How this computer is set up, and nothing that logs in anywhere: a job that works here works on a cloud.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TMPDIR|XDG_\w+|(?i:\w+_proxy)|SSL_CERT_\w+|\w+_CA_BUNDLE"
    r"|PIP_(?!TARGET|PREFIX|USER|PYTHON|ROOT)\w+|HF_(HOME|ENDPOINT|HUB_\w+)|TORCH_HOME|(DY)?LD_LIBRARY_PATH"
    r"|(CUDA|NVIDIA|NCCL|ROCM|ROCR|HIP|OMP|MKL|OPENBLAS)_\w+|AWS_EC2_METADATA_DISABLED|NO_GCE_CHECK"
    r"|UV_(CACHE_DIR|NO_CACHE|LINK_MODE|OFFLINE|(DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|HTTP_\w+)"
    r"|UV_(NATIVE_TLS|SYSTEM_CERTS|PYTHON_(DOWNLOADS|INSTALL_DIR|INSTALL_MIRROR))"
)
_STORAGE_LOGIN = re.compile(r"(AWS|GOOGLE|CLOUDSDK|SPACES|RUNPOD_S3)_\w+")


class LocalMachine(Machine):
    address = "127.0.0.1"

    def __init__(self, args: MachineArgs[LocalOptions]) -> None:
        super().__init__(args)
        folder = str(Path(args.offer.place["folder"], args.name))
        kept = {"local_kept": str(Path(args.kept.offer.place["folder"], args.kept.name)) if args.kept else ""}
        script = args.script(Guest(host_guest_sh(__package__), kept, root=folder, python=sys.executable))
        props: dict[str, Any] = {"folder": folder, "tags": args.tags, "rate": str(args.offer.hourly_usd)}
        self.volume = self.dynamic_child(OsVolumeProvider(), props)
        props = {"folder": self.volume.id, "script": script}
        self.script = self.dynamic_child(StartupScriptProvider(), props)
        props = {"script": self.script.id, "storage_login": uses_buckets(args.job.spec), "tags": args.tags}
        props["rate"] = str(args.offer.hourly_usd)
        if args.nodes > 1:
            props["gpus"] = _share_of_gpus(args)
        self.instance = self.dynamic_child(InstanceProvider(), props)
        self.instance_id = self.instance.id
        self.register_outputs({"instance_id": self.instance_id})


def _share_of_gpus(args: MachineArgs[LocalOptions]) -> str:
    """NCCL refuses two ranks on one GPU."""
    count, chosen = args.offer.gpu_count, os.environ.get("CUDA_VISIBLE_DEVICES")
    every = [str(index) for index in range(count * args.nodes)] if chosen is None else chosen.split(",")
    return ",".join(every[args.node * count :][:count])


def _link_uv(folder: Path) -> None:
    """Puts the uv that came with dayfly where a rented machine downloads its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("uv", "uvx"):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(Path(find_uv_bin()).with_name(name))


class OsVolumeProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        Path(props["folder"]).mkdir(mode=0o700, parents=True)
        tags = props["tags"] | {"rate": props["rate"]}
        write_private(Path(props["folder"], inventory.TAGS), json.dumps(tags))
        return dynamic.CreateResult(props["folder"], {})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        inventory.remove_volume(Path(_id))


class StartupScriptProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        path = Path(props["folder"], "startup.sh")
        write_private(path, props["script"])
        return dynamic.CreateResult(str(path), {})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        Path(_id).unlink(missing_ok=True)


class InstanceProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        folder = Path(props["script"]).parent
        env = {
            name: value
            for name, value in os.environ.items()
            if _INHERITED.fullmatch(name) or (props["storage_login"] and _STORAGE_LOGIN.fullmatch(name))
        }
        env |= {"CUDA_VISIBLE_DEVICES": props["gpus"]} if "gpus" in props else {}
        tags = json.dumps(props["tags"] | {"rate": props["rate"]})
        env |= {inventory.MARK: str(folder), inventory.TAGS_VARIABLE: tags}
        _link_uv(folder / "runtime" / "bin")
        with (folder / "console.log").open("ab") as console:
            leader = subprocess.Popen(
                ["bash", props["script"]],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        write_private(folder / "pid", str(leader.pid))
        return dynamic.CreateResult(str(leader.pid), {"folder": str(folder)})

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        return refreshed(id_, props, inventory.instance_state(Path(props["folder"])))

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        inventory.stop_processes(Path(_props["folder"]))
