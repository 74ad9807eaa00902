"""The ways to hand the bootstrap to a machine: as one systemd unit on a VM, or as a container's process."""

import base64
import gzip
import textwrap

from dayfly.cloud_init.render import template
from dayfly.errors import UsageError

MAX_BYTES = 16_384  # EC2's limit, the lowest of any cloud
_MAX_SCRIPT_BYTES = 32_768  # GCP takes more, and Verda documents no limit
_UNIT = "dayfly"
_APT_PATH = "/etc/apt/apt.conf.d/zz-dayfly"  # apt reads its settings in the order of their names

_PARTS = [f"DAYFLY_BOOT_{number}" for number in range(6)]
_PART_BYTES = 4000
START_COMMAND = (
    "/bin/sh",
    "-c",
    # A `$` is never followed by a brace or a bracket, which a platform might fill in itself.
    f'umask 077; f=/tmp/dayfly-bootstrap.sh; printf %s "${"$".join(_PARTS)}" | base64 -d | gzip -d >$f'
    f" && unset {' '.join(_PARTS)} && exec bash $f",
)
"""Runs what `container_variables` packed. The script has secrets, so it stays out of the arguments."""


def cloud_config(bootstrap: str) -> str:
    """User data for cloud-init."""
    return _within(MAX_BYTES, _wrap("cloud-config.yaml.j2", bootstrap, _UNIT))


def systemd_script(bootstrap: str, unit: str = _UNIT) -> str:
    """A script for images without cloud-init. It may run on every boot."""
    return _within(_MAX_SCRIPT_BYTES, _wrap("systemd-script.sh.j2", bootstrap, unit))


def container_variables(bootstrap: str) -> dict[str, str]:
    """The environment for `START_COMMAND`."""
    packed = _within(len(_PARTS) * _PART_BYTES, _packed(bootstrap))
    packed = packed.replace("=", "A")  # no `=` to split a variable at; gzip ignores zeros after its end
    return dict(zip(_PARTS, textwrap.wrap(packed, _PART_BYTES), strict=False))


def _wrap(name: str, bootstrap: str, unit: str) -> str:
    paths = {"script_path": f"/etc/{unit}/bootstrap.sh", "unit_path": f"/etc/systemd/system/{unit}.service"}
    return template(name).render(packed=_packed(bootstrap), unit=unit, apt_path=_APT_PATH, **paths)


def _packed(bootstrap: str) -> str:
    """Compresses it to half its size, and to characters that are safe in YAML and in a shell script."""
    return base64.b64encode(gzip.compress(bootstrap.encode(), mtime=0)).decode()


class TooLargeError(UsageError):
    """The provider would refuse the startup script."""


def _within(limit: int, text: str) -> str:
    if len(text) > limit:
        raise TooLargeError(
            f"the startup script has {len(text):,} bytes, over the limit of {limit:,}",
            "Shorten the storage address, the machine's credentials or the download settings.",
        )
    return text
