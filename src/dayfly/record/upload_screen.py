"""Keeps credentials out of what a launch uploads, and says what it did."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from dayfly.record import credential_files, job_files
from dayfly.record.credential_files import ContentRule
from dayfly.record.files import portable
from dayfly.record.ignore_rules import IgnoreRules
from dayfly.record.walk import Skip, walk
from dayfly.spec import env_file

_NAMED = 10


class Screen:
    """`secrets` are the values of all the job's secrets, and `typed` those that were typed under `env`."""

    def __init__(self, secrets: Iterable[str] = (), typed: Mapping[str, str] | None = None) -> None:
        self._rule, self._typed = ContentRule(secrets), typed or {}
        self._in_use, self._env_files = _inodes(env_file.in_use()), _inodes(env_file.ever_used())
        self.left_out: set[str] = set()
        self.reasons: dict[Path, str] = {}  # for all that it has left out
        self.env_files_met: list[Path] = []
        self._sent: set[str] = set()
        self.masked: dict[Path, bytes] = {}

    def walk(
        self,
        root: Path,
        label: str,
        rules: IgnoreRules,
        skip: Skip = lambda path, is_folder: False,
        is_data: bool = False,
    ) -> Iterator[tuple[str, Path]]:
        """The files that may go. The notes put `label` before their names."""

        def skips(path: Path, is_folder: bool) -> bool:
            if skip(path, is_folder):
                return True
            if is_folder and credential_files.by_name(path.name, True) and not rules.asks_for(path, True):
                self.left_out.add(f"{label}{portable(path.relative_to(root).as_posix())}/")
                self.reasons[path] = "credentials, by its name"
                return True
            return False

        def odd(path: Path) -> None:
            self.reasons[path] = "a broken link or a loop" if path.is_symlink() else "not a regular file"

        for name, path in walk(root, skips, odd, strict=True):
            if self.admits(label + name, path, functools.partial(rules.asks_for, path), is_data):
                yield name, path

    def admits(self, name: str, path: Path, is_asked_for: Callable[[], bool], is_data: bool = False) -> bool:
        about = path.stat()
        if (about.st_dev, about.st_ino) in self._in_use:  # under any name, since the upload follows links
            self.env_files_met.append(path)
            self.reasons[path] = "the --env-file"
            return False
        is_env_file = (about.st_dev, about.st_ino) in self._env_files
        is_known = is_env_file or credential_files.by_name(path.name, False)
        verdict = "credentials" if is_known else self._by_content(path, about.st_size, is_data)
        if verdict == "credentials" and not is_asked_for():
            self.left_out.add(name)
            by = f"credentials, by its {'name' if is_known else 'content'}"
            self.reasons[path] = "credentials: it was once an --env-file" if is_env_file else by
            return False
        if verdict:
            self._sent.add(name)
        return True

    def _by_content(self, path: Path, size: int, is_data: bool) -> credential_files.Verdict | None:
        is_worth_reading = credential_files.is_worth_reading(path.name, size)
        if not (is_worth_reading or (self._typed and job_files.may_be_one(path, size))):
            return None
        text = credential_files.text_of(path, size)
        if copy := job_files.masked(path, text, self._typed):
            if is_data:  # an input's files go as they are, or not at all
                return "credentials"
            self.masked[path], text = copy, job_files.without_masks(copy)
        return self._rule.verdict(path.name, text, is_data) if is_worth_reading else None

    @property
    def notes(self) -> list[str]:
        found = []
        if self.left_out:
            name = min(self.left_out).rstrip("/").rpartition("/")[2]
            how = f"To send one anyway, add a line like `!{name}` to .dayflyignore"
            found.append(f"credentials are left out of the upload: {_listed(self.left_out)}. {how}")
        if self._sent:
            how = "Pass it in `secrets` instead"
            found.append(
                f"uploaded unencrypted, with what looks like a credential: {_listed(self._sent)}. {how}"
            )
        return found


def _inodes(paths: Iterable[Path]) -> set[tuple[int, int]]:
    found = (path.stat() for path in paths if os.path.isfile(path))  # noqa: PTH113
    return {(about.st_dev, about.st_ino) for about in found}


def _listed(names: Iterable[str]) -> str:
    every = sorted(names)
    return ", ".join(every[:_NAMED]) + (f" and {len(every) - _NAMED:,} more" if len(every) > _NAMED else "")
