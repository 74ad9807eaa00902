"""Which files of a folder or a hub repository make up a split, by the hub's conventions. Pure."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dayfly.data.files import SUFFIXES, suffix_of
from dayfly.errors import UsageError, suggest

_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_APART = "[-._ 0-9]"
_SHARD = re.compile(r"data/(\w[\w.]*)-[0-9]{5}-of-[0-9]{5}[^/]*")
_NOT_DATA = ("config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_EVALUATION = ("validation", "valid", "val", "dev", "eval", "evaluation", "test", "testing")
_IMAGES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")


@dataclass(frozen=True)
class Evaluation:
    """Stands for whichever split is meant for evaluation, or else the only one."""

    trained: str | None = None  # the split that is trained on, if it is of the same dataset

    def among(self, splits: Sequence[str]) -> str:
        others = [split for split in splits if split != self.trained]
        for word in _EVALUATION:
            found = [split for split in others if re.split(_APART, split.lower())[0] == word]
            # `test_sft` goes with `train_sft`.
            alike = [split for split in found if split == (self.trained or "train").replace("train", word)]
            if alike or len(found) == 1:
                return (alike or found)[0]
        if len(splits) == len(others) == 1:
            return others[0]
        what = f"it has no single split to evaluate on, only {', '.join(f'`{split}`' for split in splits)}"
        raise UsageError(what, f"{_ONE_FILE} Or remove it, to hold out some rows of `dataset`.")


Split = str | Evaluation
_ONE_FILE = "Give one of its files as `eval_dataset`, on the hub like `hf://owner/name/test.csv`."


def files_of(
    names: Iterable[str], configs: Sequence[Mapping[str, Any]], config: str | None, split: Split
) -> list[str]:
    """The files of one split. `configs` come from the dataset's card."""
    names = list(names)
    # A file that is named like an image beside it describes only that image.
    shown = {name.rpartition(".")[0] for name in names if name.lower().endswith(_IMAGES)}
    data = sorted(filter(_is_data, names))
    data = [name for name in data if name.rpartition(".")[0] not in shown or name.endswith(".jsonl")] or data
    is_apart = isinstance(split, Evaluation) and not split.trained
    chosen = _config(configs, config, _ONE_FILE if is_apart else "Set `dataset_config` to one of them.")
    if folder := str(chosen.get("data_dir") or "").strip("/"):
        data = [name.removeprefix(f"{folder}/") for name in data if name.startswith(f"{folder}/")]
    splits = _declared(data, chosen["data_files"]) if chosen.get("data_files") else _by_name(data)
    if not any(splits.values()):
        hint = "Give a dataset in one of those formats."
        raise UsageError("it has no JSON, CSV, Parquet or text files", hint)
    if isinstance(split, Evaluation):
        split = split.among([name for name, found in splits.items() if found])
    if not splits.get(split):
        raise UsageError(f"it has no split `{split}`", f"Set `dataset_split`. {suggest(split, splits)}")
    return [f"{folder}/{name}".lstrip("/") for name in splits[split]]


def _is_data(name: str) -> bool:
    parts = name.split("/")
    is_hidden = any(part.startswith((".", "__")) for part in parts)
    is_about = parts[-1] in _NOT_DATA or parts[-1].lower().startswith(("readme", "license", "requirements"))
    return suffix_of(name) in SUFFIXES and not (is_hidden or is_about)


def _config(configs: Sequence[Mapping[str, Any]], wanted: str | None, hint: str) -> Mapping[str, Any]:
    named = {str(one.get("config_name")): one for one in configs} or {"default": {}}
    defaults = [name for name, one in named.items() if name == "default" or one.get("default")]
    usual = list(named) if len(named) == 1 else defaults
    if wanted is None and not usual:
        raise UsageError(f"it has several configs: {', '.join(named)}", hint)
    if wanted is not None and wanted not in named:
        raise UsageError(f"it has no config `{wanted}`", suggest(wanted, named))
    return named[wanted or usual[0]]


def _declared(data: list[str], given: Any) -> dict[str, list[str]]:
    if isinstance(given, dict):
        given = [{"split": split, "path": paths} for split, paths in given.items()]
    splits: dict[str, list[str]] = {}
    for entry in [given] if isinstance(given, str) else given:
        declared = entry if isinstance(entry, dict) else {"split": "train", "path": entry}
        split, paths = str(declared.get("split")), declared.get("path")
        for pattern in paths if isinstance(paths, list) else [paths]:
            parts = str(pattern).removeprefix("./").split("/")
            splits.setdefault(split, []).extend(name for name in data if _matches(name.split("/"), parts))
    return {split: list(dict.fromkeys(found)) for split, found in splits.items()}


def _matches(path: list[str], pattern: list[str]) -> bool:
    if not (path and pattern):
        return path == pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(path, pattern[1:]) or _matches(path[1:], pattern)
    return fnmatch.fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])


def _by_name(data: list[str]) -> dict[str, list[str]]:
    """Finds splits by shard names, then folder names, then file names. Without any, all is `train`."""
    splits: dict[str, list[str]] = {}
    for name in data:
        if shard := _SHARD.fullmatch(name):
            splits.setdefault(shard[1], []).append(name)
    for after in (f"({_APART}[^/]*)?/", f"{_APART}[^/]*$"):
        splits = splits or {
            split: found
            for split, words in _WORDS.items()
            if (found := [name for name in data if re.search(f"(^|/|{_APART})({words}){after}", name)])
        }
    return {split: _of_one_format(found) for split, found in (splits or {"train": data}).items()}


def _of_one_format(names: list[str]) -> list[str]:
    """Keeps the files of the most common format, since a second format often repeats the same rows."""
    suffixes = [suffix_of(name) for name in names]
    most = max(SUFFIXES, key=suffixes.count)
    return [name for name in names if suffix_of(name) == most]
