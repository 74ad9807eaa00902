"""Volumes on the boot rig. A guest has no block devices, so a folder plays each, and `mount` binds it."""

import contextlib

MOUNT = """#!/bin/bash
echo "mount $*" >>/var/log/mounts
case $* in
*/dev/disk/by-id/*) exec /bin/mount --bind "$@" ;;
*DOSCRATCH*) mkdir -p /srv/nvme && exec /bin/mount --bind /srv/nvme "${@: -1}" ;;
esac
exec /bin/mount "$@"
"""
# `df --output=size PATH...`, in GB.
DF = """#!/bin/bash
echo 1K-blocks
for path in "${@:2}"; do
    case $path in
    /var/lib/dayfly) echo %(volume)s ;;
    /mnt/dayfly-scratch) mountpoint -q "$path" && echo %(nvme)s || echo %(boot)s ;;
    *) echo %(boot)s ;;
    esac
done
"""


class Disks:
    """A volume's folder is among the guests' devices only while it is attached."""

    def __init__(self, rig):
        self._attached, self._detached = rig.folder / "attached", rig.folder / "detached"
        for folder in (self._attached, self._detached):
            folder.mkdir(parents=True)
        rig.nspawn_options.append(f"--bind={self._attached}:/dev/disk/by-id")
        rig.files.setdefault("/usr/local/sbin/mount", MOUNT)

    def folder(self, name):
        """Of a volume that is detached or deleted."""
        return self._detached / f"scsi-0DO_Volume_{name}"

    def attach(self, name):
        (folder := self.folder(name)).mkdir(exist_ok=True)
        folder.rename(self._attached / folder.name)

    def detach(self, name):
        with contextlib.suppress(FileNotFoundError):  # the rig has closed
            (self._attached / self.folder(name).name).rename(self.folder(name))
