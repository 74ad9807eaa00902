"""Which of a run's files `fetch --only` takes."""

from collections.abc import Sequence

from dayfly.errors import UsageError
from dayfly.record import files
from dayfly.record.snapshots.trees import Entry

_EXAMPLES = 3


class Selection:
    """Gitignore patterns, for the paths that the files get in the download folder. With none, all match."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        from pathspec import GitIgnoreSpec

        self.patterns, self.unmatched = patterns, list(dict.fromkeys(patterns))
        self._examples: list[str] = []
        self._each = {}
        lines = ["/" + one.removeprefix("./") if one.startswith("./") else one for one in patterns]
        for pattern, line in zip(patterns, lines, strict=True):
            try:
                alone = GitIgnoreSpec.from_lines([line.removeprefix("!")], backend="simple")
            except ValueError:
                alone = None
            if not (alone and any(one.include for one in alone.patterns)):
                hint = "Write one as in .gitignore, like `--only '*tfevents*'` or `--only runs/`."
                raise UsageError(f"--only `{pattern}` is not a pattern", hint)
            self._each[pattern] = alone
        if all(line.startswith("!") for line in lines):
            lines.insert(0, "*")
        self._all = GitIgnoreSpec.from_lines(lines, backend="simple")

    def of(self, entries: Sequence[Entry]) -> list[Entry]:
        """The entries that match, and those that their links lead to."""
        if not self.patterns:
            return list(entries)
        paths = [entry.path for entry in entries]
        self.unmatched = [one for one in self.unmatched if not any(map(self._each[one].match_file, paths))]
        self._examples = list({path.partition("/")[0]: path for path in paths}.values())[-_EXAMPLES:]
        chosen = set(filter(self._all.match_file, paths))
        chosen |= {entry.leads_to for entry in entries if entry.kind == "link" and entry.path in chosen}
        return [one for one in entries if not chosen.isdisjoint([one.path, *files.folders_of(one.path)])]

    @property
    def hint(self) -> str:
        if not self._examples:
            return "The run has stored no files."
        return f"The run's files have paths like {', '.join(self._examples)}."
