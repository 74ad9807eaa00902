"""The repository around the current folder: which files belong to it, and what they held at the base."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from dayfly.errors import UsageError

_MAX_BYTES = 2**21  # above the limit for a job file, so that the loader reports most such files


@dataclass(frozen=True)
class Base:
    ref: str
    commit: str


class Repository:
    def __init__(self) -> None:
        here = Path.cwd()
        found = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
        self.root, self.is_git = found or here, found is not None

    def relative(self, path: Path) -> Path | None:
        """The path from the root, or None if it is outside. Links inside the repository are not followed."""
        whole = Path(os.path.abspath(path))  # noqa: PTH100
        top = next((at for at in reversed(whole.parents) if Path(os.path.realpath(at)) == self.root), None)
        return whole.relative_to(top) if top else None

    def links_outside(self, path: Path) -> bool:
        """A link in a pull request could have a comment quote any file of the runner."""
        inside, real = self.relative(path), Path(os.path.realpath(path))
        return inside is not None and real != self.root / inside and not self.tracks(real)

    def tracks(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        is_inside = real.is_relative_to(self.root)
        return is_inside and bool(not self.is_git or self._git("ls-files", "--", str(real)))

    def base(self, ref: str) -> Base:
        """Where this branch left `ref`, or `ref` itself if a shallow clone does not reach that far."""
        if not self.is_git:
            raise UsageError("this folder is in no git repository", "Leave out --base.", "--base")
        commit = self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if not commit:
            if self._git("rev-parse", "--is-shallow-repository", must_work=True) == b"true\n":
                what = f"this shallow clone has no commit `{ref}`"
                raise UsageError(what, "Fetch it first, or check out with `fetch-depth: 0`.", "--base")
            what = f"this repository has no commit `{ref}`"
            raise UsageError(what, "Fetch it, or give one that `git branch --all` lists.", "--base")
        fork = self._git("merge-base", commit.decode().strip(), "HEAD")
        return Base(ref, (fork or commit).decode().strip())

    def read(self, base: Base, inside: Path) -> bytes | None:
        """None if there was no such file. No filter runs, and links are followed only within the commit."""
        name = os.fsencode(f"{base.commit}:{inside.as_posix()}")
        if b"\n" in name:
            raise UsageError("its name has a line break", "Rename it.")
        line = self._git("cat-file", "--batch-check", "--follow-symlinks", given=name + b"\n", must_work=True)
        if line.endswith(b" missing\n") or line.startswith((b"dangling ", b"notdir ")):
            return None
        found = line.decode(errors="replace").split()
        if found[1:2] != ["blob"]:
            raise UsageError("it was not a file of the repository")
        if int(found[2]) > _MAX_BYTES:
            raise UsageError("the file was over the limit of 1 MB")
        return self._git("cat-file", "blob", found[0], must_work=True)

    def _git(self, *arguments: str, given: bytes = b"", must_work: bool = False) -> bytes:
        command = ["git", "--literal-pathspecs", "-C", str(self.root), *arguments]
        try:
            done = subprocess.run(command, input=given, capture_output=True)
        except FileNotFoundError:
            raise UsageError("`git` is not on PATH", "Install it.") from None
        if done.returncode and must_work:
            raise UsageError(f"git failed: {done.stderr.decode(errors='replace').strip()[:500]}")
        return b"" if done.returncode else done.stdout
