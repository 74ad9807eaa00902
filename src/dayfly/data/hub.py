"""Datasets on the Hugging Face hub: their names, and their files on the machine."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dayfly.data import splits
from dayfly.data.files import SUFFIXES, suffix_of
from dayfly.errors import UsageError

_NAME = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}"
_ADDRESS = re.compile(
    rf"(?:hf://(?:datasets/)?|https://huggingface\.co/datasets/)({_NAME})(?:@([\w.-]+))?(?:/(.*))?"
)


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str = "main"
    file: str | None = None

    @classmethod
    def named(cls, text: str, root: Path = Path()) -> "Repository | None":
        """The repository `hf://owner/name`, or `owner/name` unless that may be a path below `root`."""
        is_path = suffix_of(text) in (*SUFFIXES, ".xlsx") or (root / text.partition("/")[0][:200]).is_dir()
        if not is_path and re.fullmatch(rf"{_NAME}(@[\w.-]+)?", text):
            text = f"hf://{text}"
        found = _ADDRESS.fullmatch(text)
        return found and cls(found[1], found[2] or "main", found[3] or None)

    def files(self, info: Mapping[str, Any], config: str | None, split: splits.Split) -> list[str]:
        """The files of the split. `info` is the hub's description of the repository."""
        names = [sibling["rfilename"] for sibling in info.get("siblings") or ()]
        if self.file and self.file not in names:
            raise UsageError(f"it has no file `{self.file}`", "Check the path on the hub.", self.name)
        listed = (info.get("cardData") or {}).get("configs")
        configs = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
        try:
            return [self.file] if self.file else splits.files_of(names, configs, config, split)
        except UsageError as error:
            raise UsageError(error.what, error.hint, self.name) from None

    def download(self, config: str | None, split: splits.Split) -> Iterator[tuple[Path, str]]:
        """Downloads each file when it is needed, all from one commit, with the hub's own client and cache."""
        from huggingface_hub import HfApi, hf_hub_download, utils

        utils.disable_progress_bars()
        try:
            info = HfApi().dataset_info(self.name, revision=self.revision)
            told = {
                "siblings": [{"rfilename": sibling.rfilename} for sibling in info.siblings or ()],
                "cardData": info.card_data and info.card_data.to_dict(),
            }
            for name in self.files(told, config, split):
                path = hf_hub_download(self.name, name, repo_type="dataset", revision=info.sha)
                yield Path(path), f"{self.name}/{name}"
        except UsageError:
            raise
        except Exception as error:  # of the client, of its HTTP library or of the disk
            said = " ".join(str(error).split())[:300] or type(error).__name__
            hint = "Check the name. A gated or private dataset needs `secrets: [HF_TOKEN]`."
            raise UsageError(f"cannot get the dataset from the hub: {said}", hint, self.name) from None
