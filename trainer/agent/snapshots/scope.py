"""What is left out of the workdir's part. The output and checkpoint folders are kept whole."""

import fnmatch
import re
from collections.abc import Collection, Sequence

from dayfly.record.bundle import CACHES, CREDENTIALS, VERSION_CONTROL
from dayfly.record.snapshots.trees import WORK

NOT_IN_OUTPUTS = "not in `outputs`"
_LOGINS = (".git-credentials", ".pypirc", ".npmrc", ".kaggle/", ".kube/", ".docker/", "id_rsa", "id_ed25519")
_BY_NAME = {
    "version control": VERSION_CONTROL,
    "a cache": (*CACHES, ".cache/"),
    "credentials": (*CREDENTIALS, *_LOGINS),
}
_BY_CONTENT = {"pyvenv.cfg": "an environment", "conda-meta": "an environment", "CACHEDIR.TAG": "a cache"}
_PATTERNS = {
    why: re.compile("|".join(fnmatch.translate(form) for n in names for form in (n, n.rstrip("/") + "/")))
    for why, names in _BY_NAME.items()
}


class Scope:
    def __init__(self, outputs: Sequence[str] | None = None) -> None:
        self._outputs = None
        if outputs is not None:
            from pathspec import GitIgnoreSpec

            outputs = ["*", *outputs] if outputs and outputs[0].startswith("!") else outputs  # all but those
            self._outputs = GitIgnoreSpec.from_lines(outputs, backend="simple")  # the others need UTF-8

    def against(self, path: str, is_folder: bool) -> str | None:
        """Why it is not watched. A folder that `outputs` does not name may still hold a file that it does."""
        if not path.startswith(f"{WORK}/"):
            return None
        name = path.rpartition("/")[2] + ("/" if is_folder else "")
        for why, pattern in _PATTERNS.items():
            if pattern.match(name):
                return why
        return None if is_folder or self.names(path, False) else NOT_IN_OUTPUTS

    def against_content(self, folder: str, names: Collection[str]) -> str | None:
        found = (why for name, why in _BY_CONTENT.items() if name in names)
        return next(found, None) if folder.startswith(f"{WORK}/") else None

    def names(self, path: str, is_folder: bool) -> bool:
        area, _, rest = path.partition("/")
        return area != WORK or self._outputs is None or self._outputs.match_file(rest + "/" * is_folder)
