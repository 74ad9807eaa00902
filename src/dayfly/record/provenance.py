"""Which commit a run's code is, and who launched it."""

import getpass
import hashlib
import os
import subprocess
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from dayfly.record.formats import Git

_ACTORS = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN", "CIRCLE_USERNAME")
_LINK, _SUBMODULE = "120000", "160000"
# What `dayfly init` adds. The record has the spec itself, and the job runs none of the others.
_INIT_FILES = ("job.yaml", "dayfly-job.yaml", "job.schema.json", ".dayflyignore", "Pulumi.yaml")
_INIT_PROGRAM = b"from dayfly.stacks.program import from_config\n\nfrom_config()\n"


def launcher() -> str | None:
    try:
        return next(filter(None, map(os.environ.get, _ACTORS)), None) or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def git_of(workdir: Path, uploaded: Collection[str]) -> Git | None:
    """None unless the workdir is part of a commit.

    The files are compared here, since `git status` would run the commands that a repository's config names.
    """
    commit = _git(workdir, "rev-parse", "--verify", "--quiet", "HEAD^{commit}").strip()
    lines = _git(workdir, "ls-tree", "-r", "-z", commit).split("\0")[:-1] if commit else []
    tracked = {name: about.split() for about, _, name in (line.partition("\t") for line in lines)}
    if not tracked:
        return None
    is_dirty = any(_differs(workdir, name, mode, id_, uploaded) for name, (mode, _, id_) in tracked.items())
    return Git(commit=commit, dirty=is_dirty or _has_new_files(workdir, tracked, uploaded))


def _differs(workdir: Path, name: str, mode: str, object_id: str, uploaded: Collection[str]) -> bool:
    path = workdir / name
    try:
        if mode == _SUBMODULE:
            inside = {one.removeprefix(f"{name}/") for one in uploaded if one.startswith(f"{name}/")}
            return bool(inside) and git_of(path, inside) != Git(commit=object_id, dirty=False)
        if name not in uploaded:
            return not os.path.lexists(path)
        data = os.fsencode(path.readlink()) if mode == _LINK else path.read_bytes()
    except OSError:
        return True

    def is_stored_as(content: bytes) -> bool:
        digest = hashlib.new("sha1" if len(object_id) == 40 else "sha256", b"blob %d\0" % len(content))
        digest.update(content)
        return digest.hexdigest() == object_id

    return not (is_stored_as(data) or is_stored_as(data.replace(b"\r\n", b"\n")) or is_stored_as(_lfs(data)))


def _lfs(data: bytes) -> bytes:
    """What Git LFS commits in a file's place."""
    digest = hashlib.sha256(data).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(data)}\n".encode()


def _has_new_files(workdir: Path, tracked: Collection[str], uploaded: Collection[str]) -> bool:
    """Whether git neither tracks nor ignores one of the uploaded files."""
    new = {
        f"./{name}"  # so that git takes a leading colon literally
        for name in uploaded
        if not _is_from_init(workdir, name)
        if not any(str(part) in tracked for part in (name, *PurePosixPath(name).parents))
    }
    asked = "".join(f"{name}\0" for name in new)
    ignored = _git(workdir, "check-ignore", "--no-index", "--stdin", "-z", given=asked) if new else ""
    return bool(new - {*ignored.split("\0")})


def _is_from_init(workdir: Path, name: str) -> bool:
    if name == "__main__.py":
        return (workdir / name).read_bytes().split() == _INIT_PROGRAM.split()
    return name in _INIT_FILES


def _git(folder: Path, *arguments: str, given: str = "") -> str:
    """Empty if git is missing or fails."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_ALLOW_PROTOCOL"] = "none"  # a partial clone would fetch what it lacks
    command = ["git", "-c", "core.fsmonitor=", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, input=os.fsencode(given), capture_output=True, env=env, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout)
