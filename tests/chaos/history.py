"""The checks on a job's files: the trees that it had, against those that were stored and restored."""

import itertools
import json
import math
import tempfile
from pathlib import Path

from dayfly.errors import DayflyError
from dayfly.record import artifacts
from dayfly.record.files import portable
from tests.chaos import job
from tests.chaos.witness import read_tree

REST_SECONDS, SAVE_SECONDS, CHANGE_SECONDS = 10, 30, 300
MOST_FALLBACKS = 4


class History:
    """Of one run. A position counts the moments of all its jobs."""

    def __init__(self, witness, run_id, plan):
        self.witness, self.plan, self.run = witness, plan, witness.runs[run_id]
        self.lives, self.commits = witness.lives_of(run_id), self.run.commits
        self.moments = [(life, moment) for life in self.lives for moment in life.moments]
        self.snapshots = {}  # each with the commit that first listed it
        for commit in self.commits:
            for one in commit.snapshots:
                self.snapshots.setdefault(id(one.tree), (one, commit))
        self._fallbacks = [
            life
            for before, life in itertools.pairwise(self.lives)
            if before.has_failed and before.attempt == life.attempt
        ]
        # Outputs that a fallback did without stay in the snapshots, since they must still be delivered.
        self._carries_outputs = any(not _area(life.found, "output") for life in self._fallbacks)

    @property
    def has_given_up(self):
        last = self.lives[-1] if self.lives else None
        return bool(last and last.code == job.TORN and self._result(last).get("reason") == "job_failed")

    def lost(self, record):
        found = [*self.run.damage, *self._invented(), *self._unreadable(record), *self._undelivered(record)]
        for life in self.lives:
            found += self._wrong_fallback(life) if life in self._fallbacks else self._wrong_start(life)
            found += self._lost_to(life) if life.code == job.TORN else []
        return found

    def unstored(self):
        if not (self.lives and self.lives[-1].finished):
            return []
        had, listed = self.lives[-1].moments[-1].tree, self._listed_at(math.inf)
        stored = listed[-1].tree if listed else self.witness.uploaded
        if self._is_same(stored, had):
            return []
        return [f"the job finished, and its last snapshot differs in {_differences(stored, had)}"]

    def late(self):
        return [finding for life in self.lives for finding in self._late_in(life)][:1]

    def _invented(self):
        return [
            f"snapshot {one.number} is a tree that the job never had: {self._nearest(one.tree)}"
            for one, _ in self.snapshots.values()
            if self._position(one.tree) is None
        ][:1]

    def _wrong_start(self, life):
        position = self._position(life.found, before=life)
        if position is None and life.found != self.witness.uploaded:
            return [f"a job got a tree that it never had: {self._nearest(life.found, life)}"]
        owed, number = self._owed(life.started, life)
        if (position or 0) < owed:
            return [f"snapshot {number} was committed, and a job got an older tree"]
        return []

    def _wrong_fallback(self, life):
        """It may be older, and may be without the workdir's part, or the outputs too."""
        found, uploaded = [], self.witness.uploaded
        kept = [one.tree for one in self._listed_at(life.started)]
        in_part = [uploaded | _area(tree, "checkpoints") for tree in kept]
        with_outputs = [part | _area(tree, "output") for part, tree in zip(in_part, kept, strict=True)]
        if life.found not in (*kept, *with_outputs, *in_part, uploaded):
            found.append(f"a job fell back to a tree that is no snapshot: {self._nearest(life.found, life)}")
        written = self.witness.of_attempt(life)
        logs = b"".join(data for name, data in sorted(written.items()) if name.startswith("logs/"))
        if "result.json" in written and b"falling back to" not in logs:
            found.append("a job fell back, and the log does not say so")
        return found

    def _lost_to(self, life):
        """It failed on a torn save. The whole ones must stay, and be tried."""
        listed = [one for one in self._listed_at(life.started) if not one.is_failed]
        good, later = self._steps_in(listed), self.lives[self.lives.index(life) + 1 :]
        following = next((one for one in later if one.code != job.TORN), None)
        for commit in self.commits:
            is_during = life.started < commit.at <= (following.started if following else math.inf)
            if is_during and (gone := good - self._steps_in(commit.snapshots)):
                return [f"a job that failed on its restore pushed out the save of step {max(gone)}"]
        if not good or len(listed) > MOST_FALLBACKS or any(one.code == job.FAILED for one in self.lives):
            return []
        if not following and self.has_given_up:
            return [f"the run failed on a torn save, and that of step {max(good)} was whole"]
        if following in self._fallbacks and self.plan.step_of(following.found) in range(max(good)):
            return [f"a job fell back past the whole save of step {max(good)}"]
        return []

    def _unreadable(self, record):
        """At the end, from the store itself."""
        if not self.commits:
            return []
        found, trees = [], []
        index = record.store.get(record.key(f"attempts/{self.commits[-1].attempt_id}/snapshots.json"))
        for one in json.loads(index)["snapshots"] if index else ():
            try:
                tree, _ = read_tree(
                    lambda name: record.store.get(record.key(name)), one["trees"][0], self.witness.uploaded
                )
            except LookupError as error:
                found.append(f"snapshot {one['number']} cannot be restored: {error}")
                continue
            trees += [] if one["state"] == "failed" else [tree]
        owed, number = self._owed(math.inf)
        if not found and max((self._position(tree) or 0 for tree in trees), default=0) < owed:
            found.append(f"snapshot {number} was committed, and the store has only older ones")
        return found

    def _undelivered(self, record):
        """What `dayfly download` gives for a run that has succeeded."""
        if not self.lives or self._result(self.lives[-1]).get("status") != "succeeded":
            return []
        if not self.lives[-1].finished:
            return ["the run succeeded, and its job did not"]
        had, uploaded = self.lives[-1].moments[-1].tree, self.witness.uploaded
        with tempfile.TemporaryDirectory() as folder:
            try:
                artifacts.download(record, Path(folder))
            except DayflyError as error:
                return [f"the job finished, and its files cannot be downloaded: {error}"]
            got = _files(job.scan({"": Path(folder)}))
        outputs = {portable(path.removeprefix("output")): had[path] for path in _files(_area(had, "output"))}
        workdir = "/workdir"
        while any(f"{path}/".startswith(f"{workdir}/") for path in outputs):  # outputs keep their names
            workdir += "_"
        owed = outputs | {
            workdir + portable(path.removeprefix("work")): value
            for path, value in _files(_area(had, "work")).items()
            if uploaded.get(path) != value
        }
        wrong = [path for path, value in owed.items() if got.get(path) != value]
        if not self._carries_outputs:
            wrong += [path for path, value in got.items() if value not in had.values()]
        found = [f"the job finished, and its download is wrong in {sorted(wrong)[:5]!a}"] if wrong else []
        return found + self.unstored()

    def _late_in(self, life):
        first = next(at for at, (one, _) in enumerate(self.moments) if one is life)
        stored = [(life.started, life.found)]
        stored += [
            (commit.at, one.tree) for one, commit in self.snapshots.values() if commit.at > life.started
        ]
        reached = [(at, self._position(tree, until=at) or 0, tree) for at, tree in stored]
        end = life.ended or self.witness.now()
        for index, moment in enumerate(life.moments):
            since = [(at, tree) for at, to, tree in reached if to >= first + index or tree == moment.tree]
            if min([end, *(at for at, _ in since)]) > moment.at + CHANGE_SECONDS:
                yield f"a change {moment.at - life.started:.0f} s into a job was not committed in 5 minutes"
            if moment.why != job.SAVED:
                continue
            resumed = next((one.at for one in life.moments[index + 1 :] if one.why != job.LOG), end)
            step = self.plan.step_of(moment.tree)
            at = min([end, *(at for at, tree in since if (self.plan.step_of(tree) or 0) >= step)])
            uploading = sum(max(min(to, at) - max(start, moment.at), 0) for start, to in self.witness.uploads)
            if resumed - moment.at >= REST_SECONDS and at - moment.at - uploading > SAVE_SECONDS:
                yield f"the save of step {step} was not committed after {at - moment.at:.0f} s"

    def _owed(self, until, before=None):
        """The position and number of the newest snapshot that has no doubt, and no part in a failure."""
        failed = [life for life in self.lives if life.has_failed and life.started < until]
        owed = [(0, 0)]
        for one, commit in self.snapshots.values():
            if commit.at < until and not (one.doubt or commit.is_late):
                position = self._position(one.tree, before, commit.at)
                is_good = all(one.tree != life.found for life in failed)
                if position is not None and is_good and self.moments[position][0] not in failed:
                    owed.append((position, one.number))
        return max(owed)

    def _position(self, tree, before=None, until=math.inf):
        """The last at which the job had this tree."""
        for position in reversed(range(len(self.moments))):
            life, moment = self.moments[position]
            is_in_time = moment.at <= until and not (before and life.started >= before.started)
            if is_in_time and self._is_same(tree, moment.tree):
                return position
        return None

    def _is_same(self, stored, had):
        if self._carries_outputs and len(stored) > len(had):
            stored = {path: stored[path] for path in stored if path in had or not path.startswith("output/")}
        return stored == had

    def _nearest(self, tree, before=None):
        had = [self.witness.uploaded, *(moment.tree for life, moment in self.moments if life is not before)]
        nearest = min(had, key=lambda one: len(one.items() ^ tree.items()))
        return f"the nearest differs in {_differences(tree, nearest)}"

    def _listed_at(self, time):
        return next((commit.snapshots for commit in reversed(self.commits) if commit.at <= time), [])

    def _steps_in(self, snapshots):
        return {self.plan.step_of(one.tree) for one in snapshots if not one.is_failed} - {None, 0}

    def _result(self, life):
        return json.loads(self.witness.of_attempt(life).get("result.json", "{}"))


def _area(tree, area):
    return {path: value for path, value in tree.items() if path.startswith(f"{area}/")}


def _files(tree):
    return {path: value for path, value in tree.items() if value != job.FOLDER and value[:2] != "->"}


def _differences(one, other):
    return ascii(sorted({path for path, _ in one.items() ^ other.items()})[:5])
