"""Draws a job from a seed. Nothing about it may matter to dayfly: not a name, a size or a layout."""

import random
from dataclasses import dataclass

from tests.chaos.job import Plan

AREAS = ("work", "output", "checkpoints")
LAYOUTS = ("overwritten", "renamed into place", "new names", "new folders", "renamed folders")
_NAMES = (
    *("model.pt", "last.ckpt", "optimizer.bin", "state.json", "train.log", "events.out.tfevents.17", "best"),
    *("tmp", "tmpa8f3", ".tmp", "model.tmp", "x.part", "save.partial", "~lock", "old~", ".incomplete", ".a"),
    *("0", "007", "ckpt_3.pt", "rank1-step20", "checkpoint-100", "epoch=2-step=9.ckpt", "1e-4", "v2.0"),
    *(
        "a b",
        " ",
        "-rf",
        "100%",
        "%41",
        "#1",
        "a?b*",
        "[x]",
        "it's",
        '"',
        "a\\b",
        "a\nb",
        "$HOME",
        "...",
        "a:b",
    ),
    *("modèle", "模型", "🦋", "caf\udce9", "n" * 200, "MODEL.PT"),
    *("workdir", "checkpoints", "output", "files.jsonl.gz", "snapshots.json", "result.json", "small-files"),
)
_NOT_IN_A_WORKDIR = (".git", ".cache", "__pycache__", ".env", "pyvenv.cfg")  # where they are left out
_SERIES = ("checkpoint-{}", "{}", "{:05}", "tmp{}", "step_{}.tmp", "epoch={}", ".{}", "rank{}")
_DRAFTS = ("{}.tmp", ".{}", "tmp-{}", "{}.1", "best {}")
_SIZES = (1, 30, 700, 701, 5000, 9000, 9001, 40_000)


@dataclass(frozen=True)
class Pace:
    """Each tuple is drawn from."""

    seconds: tuple  # for which the job runs, at least
    rests: tuple  # between two saves: a job draws from one of these
    pauses: tuple  # within a save
    loads: tuple  # from its start to where it reads its save
    is_bulky: bool = False  # it may have megabytes, or hundreds of files


BRIEF = Pace((18,), ((9, 2.5), (9,), (1, 2)), (0, 0, 0.1, 1), (0, 1))
USUAL = Pace((45,), ((10, 12), (11,), (2, 5, 14), (3,)), (0, 0, 0.3, 1, 3, 10), (0, 0, 2, 12))
VARIED = Pace(
    (40, 40, 80),
    ((10, 12), (10,), (2, 5, 14), (3,), (11, 35), (0.5, 1)),
    (0, 0.3, 1, 3, 10, 12),
    (0, 2, 12, 30),
    is_bulky=True,
)
# Past the five minutes within which any change must be committed.
LONG = Pace((330,), ((0.5, 1), (2, 5), (3,), (320,)), (0, 0.3, 3, 7, 320), (0,))


def draw_plan(seed, pace):
    return _Drawing(random.Random(f"job {seed}"), pace).plan()


def plain_plan(pause=0.3):
    """Four saves of two files in new folders, with `pause` between the two."""
    saves = [{f"checkpoints/{step}/weights": 700, f"checkpoints/{step}/state": 700} for step in range(1, 5)]
    steps = []
    for step, (first, second) in enumerate(saves, 1):
        save = [("write", first, step, 700), ("pause", pause), ("write", second, step, 700)]
        steps.append(([("pause", 12)], [*save, ("delete", f"checkpoints/{step - 1}")]))
    opening = [("write", "work/notes", 0, 30), ("delete", "work/data")]
    closing = [("write", "output/model", 0, 700), ("write", "work/report", 0, 30)]
    return Plan("plain", {"work/data": 30}, [], opening, 0, steps, saves, closing, "saves", 2, 48 + 4 * pause)


class _Drawing:
    def __init__(self, dice, pace):
        self.dice, self.pace, self._taken = dice, pace, set()
        self.folders = [*AREAS, *(self._path([area]) for area in AREAS)]
        self.folders.append(self._path(self.folders[3:]))
        self.layout, self.keeps = dice.choice(LAYOUTS), dice.choice((1, 1, 2, 100))
        self.home, self.draft = dice.choice(self.folders), dice.choice(_DRAFTS)
        self.latest = self._path([self.home]) if dice.random() < 0.3 else None
        is_spread = self.layout in LAYOUTS[:3] and dice.random() < 0.3
        places = self.folders if is_spread else [self.home]
        self.parts = {self._path(places): self._size() for _ in range(dice.choice((1, 2, 2, 3, 4)))}
        self.pauses = {part: (dice.choice(pace.pauses), dice.choice(pace.pauses)) for part in self.parts}
        self.pausing = dice.choice((0.3, 1))  # the share of pauses that are made
        self.series, self.numbers = dice.choice(_SERIES), list(range(1001, 2000))
        dice.choice((list.sort, list.reverse, dice.shuffle))(self.numbers)
        in_workdir = [folder for folder in self.folders if folder.startswith("work")]
        self.uploads = {self._path(in_workdir): dice.choice(_SIZES) for _ in range(dice.randint(0, 3))}
        self.spares = list(self.uploads)  # paths that the job may do anything with
        if dice.random() < 0.5:
            self.spares.append(folder := self._path(in_workdir))
            self.uploads |= {self._path([folder]): 30 for _ in range(2)}

    def plan(self):
        dice, pace = self.dice, self.pace
        rests, least = dice.choice(pace.rests), dice.choice(pace.seconds)
        logs = [self._log() for _ in range(dice.choice((0, 1, 1, 2)))]
        opening = [("write", self._path(self.folders), 0, self._size())] if dice.random() < 0.4 else []
        steps, seconds = [], 0
        while seconds < least:
            step, rest = len(steps) + 1, dice.choice(rests)
            before, save, chores = [("pause", rest)], self._save(step), self._chores(step)
            if dice.random() < 0.25:
                before = [("pause", rest / 2), *chores, ("pause", rest / 2)]
            else:
                save += chores
            steps.append((before, save))
            seconds += rest + sum(one[1] if one[0] == "pause" else sum(one[4:5]) for one in save)
        closing = [*self._chores(0), ("write", self._path(self.folders), 0, self._size())]
        saves = [self._files(step) for step in range(1, len(steps) + 1)]
        on_sigterm, load = dice.choice(("dies", "dies", "saves", "ignores")), dice.choice(pace.loads)
        areas = " and ".join(sorted({part.partition("/")[0] for part in self.parts}))
        words = f"{len(steps)} saves of {len(self.parts)} files, {self.layout}, in {areas}; {len(logs)} logs"
        keep = dice.choice((2, 2, 2, 1, 3))
        return Plan(
            words, self.uploads, logs, opening, load, steps, saves, closing, on_sigterm, keep, seconds
        )

    def _files(self, step):
        if self.layout in LAYOUTS[:2]:
            return self.parts
        between = "-" if self.layout == "new names" else "/"
        split = ((*part.rpartition("/")[::2], size) for part, size in self.parts.items())
        return {f"{folder}/{self._label(step)}{between}{name}": size for folder, name, size in split}

    def _label(self, step):
        return self.series.format(self.numbers[step])

    def _save(self, step):
        actions, renames, folder = [], [], f"{self.home}/{self._label(step)}"
        for part, (path, size) in zip(self.parts, self._files(step).items(), strict=True):
            opened, closed = (one if self.dice.random() < self.pausing else 0 for one in self.pauses[part])
            draft = path
            if self.layout == "renamed into place":
                renames.append(("rename", draft := self._draft_of(path), path))
            elif self.layout == "renamed folders":
                renames = [("rename", self._draft_of(folder), folder)]
                draft = self._draft_of(folder) + path.removeprefix(folder)
            if actions and closed:
                actions.append(("pause", closed))
            actions.append(("write", draft, step, size, opened, path))
        actions += renames
        if self.latest and self.layout in LAYOUTS[3:]:
            actions.append(("link", self.latest, self._label(step)))
        if self.layout in LAYOUTS[2:] and (old := step - self.keeps) > 0:
            gone = self._files(old) if self.layout == "new names" else [f"{self.home}/{self._label(old)}"]
            actions += [("delete", path) for path in gone]
        return actions

    def _draft_of(self, path):
        folder, _, name = path.rpartition("/")
        return f"{folder}/{self.draft.format(name + '_')}"

    def _chores(self, step):
        """Beside the saves: files come, change, move and go, and may turn into folders."""
        dice, actions = self.dice, []
        for _ in range(dice.choice((0, 0, 1, 1, 3))):
            new = self._path(self.folders)
            old = dice.choice(self.spares) if self.spares else new
            choices = [
                ("write", new, step, dice.choice((0, *_SIZES))),
                ("write", old, step, dice.choice(_SIZES)),
                ("write", self._path([old]), step, 30),
                ("make_folder", new),
                ("delete", old),
                ("delete", old),
            ]
            if old != new:  # within its area, whose folder may have a file system of its own
                area = old.partition("/")[0]
                choices.append(("rename", old, self._path([area])))
            if self.pace.is_bulky and dice.random() < 0.1:
                choices.append(("write_many", new, 210))
            actions.append(dice.choice(choices))
            self.spares += [path for path in actions[-1][1:3] if isinstance(path, str) and path != old]
        return actions

    def _log(self):
        kind = self.dice.choice(("held open", "held open", "appended", "appended", "rewritten"))
        period = 1 if kind == "rewritten" else self.dice.choice((0.7, 2, 5, 15))
        is_large = self.pace.is_bulky and period == 5 and self.dice.random() < 0.5
        return self._path(self.folders), kind, period, 300_000 if is_large else 40

    def _size(self):
        return 1_200_000 if self.pace.is_bulky and self.dice.random() < 0.04 else self.dice.choice(_SIZES[1:])

    def _path(self, folders):
        """With a name that no other path has."""
        folder = self.dice.choice(folders)
        name = self.dice.choice(_NAMES if folder.startswith("work") else (*_NAMES, *_NOT_IN_A_WORKDIR))
        if name in self._taken:
            name = f"{len(self._taken)} {name}"
        self._taken.add(name)
        return f"{folder}/{name}"
