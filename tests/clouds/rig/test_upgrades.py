"""Debian's real unattended-upgrades, due at boot, with a newer driver on offer."""

import hashlib
import subprocess

import pytest

from tests.clouds.rig import disk
from tests.clouds.rig.launch import Launch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
PACKAGES = ("driver-a", "driver-b")
VERSIONS = (
    f"echo versions $(dpkg-query -Wf '${{Version}}:${{db:Status-Status}}\\n' {' '.join(PACKAGES)} | sort)"
)
# An install lasts until the upgrade has been told to stop, or else until the job runs.
POSTINST = """#!/bin/sh
touch /run/upgrading
until grep -rq SIGTERM /var/log/unattended-upgrades || [ -e /var/lib/dayfly/unsaved ]; do sleep 0.1; done
"""


def control(name, version):
    return f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: m\nDescription: d\n"


@pytest.fixture(autouse=True)
def due_upgrade(booter, tmp_path):
    status, index = (booter.base / "var/lib/dpkg/status").read_text(), ""
    (folder := tmp_path / "package/DEBIAN").mkdir(parents=True)
    (folder / "postinst").write_text(POSTINST)
    (folder / "postinst").chmod(0o755)
    for name in PACKAGES:
        (folder / "control").write_text(control(name, 2))
        subprocess.run(["dpkg-deb", "-b", folder.parent, tmp_path / "deb"], check=True, capture_output=True)
        booter.files[f"/srv/new/{name}.deb"] = deb = (tmp_path / "deb").read_bytes()
        booter.files[f"/var/lib/dpkg/info/{name}.list"] = ""
        status += f"{control(name, 1)}Status: install ok installed\n\n"
        index += f"{control(name, 2)}Filename: ./{name}.deb\nSize: {len(deb)}\n"
        index += f"SHA256: {hashlib.sha256(deb).hexdigest()}\n\n"
    booter.masked.remove("apt-daily-upgrade.timer")
    units = "/etc/systemd/system/apt-daily-upgrade"
    booter.files |= {
        "/var/lib/dpkg/status": status,
        "/srv/new/Packages": index,
        "/etc/apt/sources.list": "deb [trusted=yes] copy:/srv/new ./\n",
        "/etc/apt/apt.conf.d/60rig": 'Unattended-Upgrade::Origins-Pattern {"o=*";};\n',
        f"{units}.timer.d/rig.conf": "[Timer]\nOnActiveSec=0\nRandomizedDelaySec=0\nAccuracySec=1us\n",
        f"{units}.service.d/rig.conf": "[Service]\nExecStartPre=apt-get update\n",
    }


def test_no_upgrade_starts_under_cloud_init(booter, minio):
    run = Launch(minio, {"run": f"systemctl start apt-daily-upgrade.service; {VERSIONS}"})
    run.with_cloud_init(booter).wait()
    assert "versions 1:installed 1:installed\n" in run.log()


def test_an_upgrade_that_began_before_the_startup_script_stops_cleanly_before_the_job(booter, minio):
    late = "ExecStartPre=sh -c 'until [ -e /run/upgrading ]; do sleep 0.1; done'\n"
    booter.files["/etc/systemd/system/google-startup-scripts.service"] = disk.STARTUP_UNIT + late
    run = Launch(minio, {"run": f"apt-get -qq -o DPkg::Lock::Timeout=0 check; {VERSIONS}"})
    run.with_startup_script(booter).wait()
    assert "versions 1:installed 2:installed\n" in run.log()
