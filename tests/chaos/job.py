"""The job of both tiers, which plays a `Plan`. The second tier runs this file as a script.

A tree is a dict from a path like `output/a/b` to a file's digest, `FOLDER`, or `-> target` for a link.
"""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

FOLDER = "folder"
LOG, SAVE, SAVED, OTHER = "log", "save", "saved", "other"  # why the tree changed
FAILED, TORN, TERMINATED = 1, 3, 128 + signal.SIGTERM
_TICK = 0.001  # between two changes, so that each has a time of its own


@dataclass(frozen=True)
class Plan:
    """Only what JSON can hold. An action is the name of a method of `Job`, and its arguments."""

    words: str
    uploads: dict  # the workdir that the user sends: sizes by path
    logs: list  # each a path, a kind (held open, appended or rewritten), a period and a line's size
    opening: list  # actions of every start, before it reads its save
    load_seconds: float
    steps: list  # each the actions that lead to a save, and those of the save
    saves: list  # for each step, the sizes of its files by path
    closing: list
    on_sigterm: str  # dies, saves or ignores
    keep: int  # the spec's `checkpoints.keep`
    seconds: float

    def step_of(self, tree):
        """The step from which the job would go on, or None if its newest save is torn."""
        present = [paths for paths in self.saves if not tree.keys().isdisjoint(paths)]
        if not present:
            return 0
        for step, sizes in enumerate(self.saves, 1):
            is_newest = sizes.keys() == present[-1].keys()
            if is_newest and all(tree.get(path) == _digest_of(path, step, n) for path, n in sizes.items()):
                return step
        return None


def contents(path, version, size):
    """Some pass for pickles, whose last byte shows dayfly that they were cut short."""
    seed = os.fsencode(f"{path} {version}")
    data = hashlib.shake_128(seed).hexdigest(size // 2 + 1).encode()[:size]
    return b"\x80\x04" + data[3:] + b"." if size > 20 and size % 3 == 0 else data


def digest(data):
    return hashlib.sha256(data).hexdigest()


@functools.lru_cache(4096)
def _digest_of(path, version, size):
    return digest(contents(path, version, size))


def scan(folders):
    """The tree of these folders, which are given by name."""
    tree = {}
    for name, folder in folders.items():
        for entry in folder.iterdir():
            path = f"{name}/{entry.name}"
            if entry.is_symlink():
                tree[path] = f"-> {entry.readlink()}"
            elif entry.is_dir():
                tree |= {path: FOLDER} | scan({path: entry})
            else:
                tree[path] = digest(entry.read_bytes())
    return tree


def changed(tree, changes):
    """None stands for a path that is gone."""
    return {path: value for path, value in (tree | changes).items() if value is not None}


class Job:
    """`run` yields the seconds to sleep. Each change is told before it is made, so a kill hides none."""

    def __init__(self, plan, env, workdir, tell):
        self.plan, self._tell, self.is_stopping = plan, tell, False
        self.folders = {
            "work": Path(workdir),
            "output": Path(env["DAYFLY_OUTPUT_DIR"]),
            "checkpoints": Path(env["DAYFLY_CHECKPOINT_DIR"]),
        }
        self.tree, self.open_files, self._hashes = scan(self.folders), {}, {}
        self._clock, self._due = 0, [0] * len(plan.logs)

    def run(self):
        """Returns the exit code."""
        try:
            return (yield from self._train(self.plan.step_of(self.tree)))
        except OSError:
            self._change(dict.fromkeys(self.tree) | scan(self.folders), OTHER)
            return FAILED
        finally:
            for file in self.open_files.values():
                file.close()

    def _train(self, found):
        plan = self.plan
        yield from self._do(plan.opening, OTHER)
        yield from self.pause(OTHER, plan.load_seconds)
        if found is None:
            return TORN
        for before, save in plan.steps[found:]:
            yield from self._do(before, OTHER)
            yield from self._do(save, SAVE)
            self._change({}, SAVED)
            if self.is_stopping:
                return TERMINATED
        yield from self._do(plan.closing, OTHER)
        return 0

    def _do(self, actions, why):
        for name, *arguments in actions:
            yield from getattr(self, name)(why, *arguments)

    def pause(self, why, seconds):
        """The logs go on meanwhile, as another thread's would."""
        end = self._clock + seconds
        while True:
            for index, (path, kind, period, size) in enumerate(self.plan.logs):
                if self._due[index] <= self._clock:
                    self._due[index] = self._clock + period
                    yield from self._log(path, kind, contents(path, self._clock, size)[2:] + b"\n")
            if self._clock >= end or (self.is_stopping and why != SAVE):
                return
            until = min(end, self._clock + 2, *self._due)
            yield until - self._clock
            self._clock = until

    def write(self, why, path, version, size, open_seconds=0, final_path=None):
        """A draft has the contents of its `final_path`."""
        data = contents(final_path or path, version, size)
        yield from self._open(why, path, "wb")
        yield from self._append(why, path, data[: size // 2])
        if open_seconds:
            yield from self.pause(why, open_seconds)
        yield from self._append(why, path, data[size // 2 :])
        self.open_files.pop(path).close()

    def write_many(self, why, folder, count):
        yield from self.make_folder(why, folder)
        files = {f"{folder}/{number}": contents(folder, number, 30) for number in range(count)}
        for path, data in files.items():
            self._change({path: digest(b"")}, why)
            self._change({path: digest(data)}, why)
            self.place(path).write_bytes(data)
            self.touched(path)
        yield _TICK

    def make_folder(self, why, path):
        if "/" in path and self.tree.get(path) != FOLDER:
            yield from self._make_way(why, path)
            self._change({path: FOLDER}, why)
            self.place(path).mkdir()
            yield from self._done(path)

    def link(self, why, path, target):
        yield from self._make_way(why, path)
        self._change({path: f"-> {target}"}, why)
        self.place(path).symlink_to(target)
        yield from self._done(path)

    def rename(self, why, source, path):
        if source not in self.tree:
            return
        if FOLDER in (self.tree[source], self.tree.get(path)) or path not in self.tree:
            yield from self._make_way(why, path)
        moved = {old: path + old.removeprefix(source) for old in self._under(source)}
        self._change(dict.fromkeys(moved) | {new: self.tree[old] for old, new in moved.items()}, why)
        self.losing(path)
        shutil.move(self.place(source), self.place(path))
        yield from self._done(source, path)

    def delete(self, why, path):
        for one in sorted(self._under(path), reverse=True):
            is_folder = self.tree[one] == FOLDER
            self._change({one: None}, why)
            self.losing(one)
            self.place(one).rmdir() if is_folder else self.place(one).unlink()
            yield from self._done(one)

    def place(self, path):
        area, _, rest = path.partition("/")
        return self.folders[area] / rest

    def touched(self, path):
        """For a subclass, after a change."""

    def losing(self, path):
        """For a subclass, before a file is deleted or replaced."""

    def _log(self, path, kind, line):
        if path not in self.open_files:
            yield from self._open(LOG, path, "wb" if kind == "rewritten" else "ab")
        yield from self._append(LOG, path, line)
        if kind != "held open":
            self.open_files.pop(path).close()

    def _open(self, why, path, mode):
        if self.tree.get(path, FOLDER) == FOLDER:
            yield from self._make_way(why, path)
        is_emptied = mode == "wb" or path not in self.tree
        if is_emptied:
            self._hashes[path] = hashlib.sha256()
            self._change({path: digest(b"")}, why)
        elif path not in self._hashes:
            self._hashes[path] = hashlib.sha256(self.place(path).read_bytes())
        self.open_files[path] = self.place(path).open(mode, buffering=0)
        if is_emptied:
            yield from self._done(path)

    def _append(self, why, path, data):
        self._hashes[path].update(data)
        self._change({path: self._hashes[path].hexdigest()}, why)
        while data:
            data = data[self.open_files[path].write(data) :]
        yield from self._done(path)

    def _make_way(self, why, path):
        yield from self.make_folder(why, path.rpartition("/")[0])
        yield from self.delete(why, path)

    def _under(self, path):
        return [one for one in self.tree if one == path or one.startswith(f"{path}/")]

    def _change(self, changes, why):
        self.tree = changed(self.tree, changes)
        self._tell(changes, why)

    def _done(self, *paths):
        for path in paths:
            self.touched(path)
        yield _TICK


def main():
    """Holds a connection to the witness for as long as it lives."""
    env, plan = os.environ, Plan(**json.loads(Path("plan.json").read_text()))
    line = socket.create_connection(("127.0.0.1", int(env["WITNESS_PORT"])))

    def tell(*message):
        line.sendall(json.dumps(message).encode() + b"\n")

    job = Job(plan, env, Path.cwd(), tell)
    if plan.on_sigterm != "dies":
        signal.signal(signal.SIGTERM, lambda *_: setattr(job, "is_stopping", plan.on_sigterm == "saves"))
    tell(env["DAYFLY_RUN_ID"], int(env["DAYFLY_ATTEMPT"]), job.tree)
    line.recv(1)
    running = job.run()
    try:
        while True:
            time.sleep(next(running))
    except StopIteration as end:
        with contextlib.suppress(OSError):
            tell(end.value)
        return end.value


if __name__ == "__main__":
    sys.exit(main())
