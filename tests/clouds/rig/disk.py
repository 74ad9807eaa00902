"""What a guest's disk holds before it boots, on top of the shared root file system."""

import json
import os
import re
import stat
from pathlib import Path

# These would reach for the network, change the shared kernel, or only cost time.
MASKED = """
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service
    fstrim.timer console-getty.service networking.service systemd-binfmt.service systemd-firstboot.service
    systemd-modules-load.service systemd-networkd.service systemd-networkd.socket
    systemd-networkd-wait-online.service systemd-pstore.service systemd-resolved.service
    systemd-sysctl.service systemd-timesyncd.service proc-sys-fs-binfmt_misc.automount
    unattended-upgrades.service
"""

# With one data source named, cloud-init probes no metadata address.
CLOUD_INIT = """\
datasource_list: [NoCloud]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
users: []
"""

# Ordered and killed like google-startup-scripts.service: the boot is not complete until the script ends.
STARTUP_UNIT = """\
[Unit]
Wants=network-online.target
After=network-online.target cloud-final.service

[Service]
Type=oneshot
ExecStart=/bin/bash /var/lib/rig/startup-script
KillMode=process
"""


def write(disk, base, *, name, user_data, startup_script, env, gpus, files, masked):
    modules = (base / "etc/cloud/cloud.cfg").read_text()
    environment = "".join(f"DefaultEnvironment={_quoted(f'{key}={value}')}\n" for key, value in env.items())
    contents = {
        "/etc/cloud/cloud.cfg": re.sub(r"(?m)^ *- (ssh|locale|set.passwords|apt.configure)\n", "", modules),
        "/etc/cloud/cloud.cfg.d/99-rig.cfg": CLOUD_INIT,
        "/etc/systemd/system.conf.d/rig.conf": f"[Manager]\nShowStatus=no\n{environment}",
        "/etc/systemd/journald.conf.d/rig.conf": "[Journal]\nForwardToConsole=yes\nStorage=volatile\n",
        "/var/lib/cloud/seed/nocloud/meta-data": json.dumps({"instance-id": name, "local-hostname": "guest"}),
        "/var/lib/cloud/seed/nocloud/user-data": user_data,
    }
    links = {f"/etc/systemd/system/{unit}": "/dev/null" for unit in masked}
    if not (disk / "etc/machine-id").exists():
        contents["/etc/machine-id"] = ""
    if startup_script is not None:
        unit = "google-startup-scripts.service"
        contents |= {
            "/var/lib/rig/startup-script": startup_script,
            f"/etc/systemd/system/{unit}": STARTUP_UNIT,
        }
        # Wanted by cloud-init.target: multi-user.target, the usual place, comes before cloud-final.
        links[f"/etc/systemd/system/cloud-init.target.wants/{unit}"] = f"../{unit}"
    write_image(disk, gpus=gpus, files=contents | files)
    for path, target in links.items():
        _place(disk, path).symlink_to(target)


def write_image(disk, *, gpus, files):
    """What a VM and a container both have."""
    contents = {
        "/etc/resolv.conf": "",
        "/etc/hosts": "127.0.0.1 localhost guest\n",
        "/etc/hostname": "guest\n",
        "/etc/rig/gpus.json": json.dumps(gpus),
        "/usr/bin/nvidia-smi": Path(__file__).with_name("nvidia-smi").read_text(),
    }
    for path, content in (contents | files).items():
        data = content.encode() if isinstance(content, str) else content
        file = _place(disk, path)
        file.write_bytes(data)
        file.chmod(0o755 if data.startswith(b"#!") else 0o644)


def remove(disk, paths):
    for path in paths:
        os.mknod(_place(disk, path), stat.S_IFCHR)  # the overlay's mark for a deleted file


def _place(disk, path):
    file = disk / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    return file


def _quoted(text):
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.replace("%", "%%").encode()) + '"'
