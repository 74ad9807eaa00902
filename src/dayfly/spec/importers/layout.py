"""Puts code, data and outputs at the paths where a task's scripts look for them."""

import os
import posixpath
import re
import shlex
from pathlib import Path

from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.source import Node
from dayfly.spec.importers.variables import holds_secret

_EMPTY = "$DAYFLY_INPUT_DIR/.start/work"
_CLONE = "$DAYFLY_INPUT_DIR/.start/clone"
_MOUNTS = ".mounts"
_CACHE = re.compile(r"(^|/)(\.cache|(hf|huggingface|pip|uv)[_-]?(cache|home))(/|$)", re.IGNORECASE)
_CHECKPOINTS = re.compile(r"checkpoint|ckpt", re.IGNORECASE)
_WRITTEN = re.compile(
    r"checkpoint|ckpt|(?<![a-z])(out(put)?s?|results?|artifacts?|logs?|runs)(?![a-z])", re.IGNORECASE
)
_CREDENTIALS = re.compile(
    r"(^|/)(\.(ssh|aws|azure|kube|netrc|git-credentials|docker|kaggle|env(\.[^/]*)?)|gcloud|credentials[^/]*"
    r"|id_(rsa|ed25519|ecdsa)|token|[^/]*\.(pem|key))(/|$)"
)
# On `local` and `ssh` these paths are someone's own, so only the uploaded copy is ever replaced.
# The agent removes what .links names: a trap here would do so while the job still saves.
_PLACE = """\
uploaded=$(pwd -P)
place() {
  local link
  mkdir -p "$(dirname "$2")" "$DAYFLY_INPUT_DIR"
  link=$(cd "$(dirname "$2")" && pwd -P)/$(basename "$2")
  if [[ $link == "$uploaded"/* ]]; then rm -rf "$2"; fi
  if [[ -L $2 && (! -e $2 || $(readlink "$2") == "$1") ]]; then rm "$2"; fi
  if [[ -L $2 ]]; then echo "$2 is in the way: a link of yours, or of another run or node" >&2; exit 1; fi
  if [[ -e $2 ]]; then rmdir "$2" || { echo "$2 is in the way" >&2; exit 1; }; fi
  ln -sn "$1" "$2"
  [[ $link == "$uploaded"/* ]] || printf '%s\\0' "$link" >>"$DAYFLY_INPUT_DIR/.links"
}"""


class Layout:
    def __init__(self, draft: Draft, base: Path, start: str | None = None) -> None:
        self.draft, self.base = draft, base
        self.start = start and posixpath.normpath(start)
        """Where scripts begin, if not in the uploaded folder."""
        self.code: str | None = None
        """Where the task's own code lies on the machine."""
        self._first: list[str] = []
        self._placed: list[tuple[str, str]] = []
        self._names: set[str] = set()
        self._mounts: set[str] = set()
        self._saves = self._has_checkpoints = self._start_is_input = False

    def local(self, text: str) -> Path:
        return Path(os.path.normpath(self.base / os.path.expanduser(text)))  # noqa: PTH111

    def upload(self, node: Node, text: str, path: str = ".") -> None:
        folder = self.local(text)
        if not os.path.isdir(folder):  # noqa: PTH112
            node.changed(f"{folder} is not a folder here, and must be one before a launch.")
        self.draft.put(node, "workdir", self.draft.local(text, folder))
        self._code_at(path, needs_empty=posixpath.normpath(path) != ".")
        if self.code != ".":
            self._first.append(f'place "$PWD" {word(self.code or ".")}')

    def clone(self, node: Node, url: str, ref: str, path: str = ".") -> None:
        if holds_secret(url) or re.match(r"https?://[^/]*@", url):
            url = re.sub(r"://[^/]*@", "://", url)
            node.changed("The login in the address was not copied.")
        node.changed("`setup` clones it with none of your Git credentials. If it is private, use `workdir`.")
        code = self._code_at(path, needs_empty=True)
        is_outside = code.startswith(("/", "~"))  # where a clone would outlast the run, and fail the next
        target = word(_CLONE if is_outside else code)
        self._first.append(f"git clone -- {shlex.quote(url)} {target}")
        if ref:
            self._first.append(f"git -C {target} checkout {shlex.quote(ref)} --")
        if is_outside:
            self._first.append(f"place {target} {word(code)}")

    def alias(self, path: str) -> None:
        """Another name for the folder where scripts begin."""
        self._placed.append((path, f'place "$PWD" {word(path)}'))

    def stage(self, node: Node, address: str, path: str) -> None:
        path = posixpath.normpath(path)
        if not (found := self._input(node, address, path)):
            return
        staged, is_folder = found
        if not is_folder or path not in (".", self.start):
            self._placed.append((path, f"place {staged} {word(path)}"))
        elif self._owns_start():
            self._placed.append((path, f"cp -R {staged}/. ."))
        else:
            self._first.insert(0, f"place {staged} {word(self.start or '.')}")
            self._start_is_input = True

    def mount(self, node: Node, path: str, sources: list[tuple[Node, str, str]]) -> None:
        """A copy of a bucket that the job may write to. Each source has its path inside the mount.

        It lies in the workdir, where what `setup` made is not stored and what `run` changes is.
        """
        path, self._saves = posixpath.normpath(path), True
        kept = f"{_MOUNTS}/{self._name(path, taken=self._mounts)}"
        folder = f'"$uploaded/{kept}"'
        lines = []
        for item, address, inside in sources:
            if found := self._input(item, address, posixpath.normpath(f"{path}/{inside}")):
                target = f"{folder}/{shlex.quote(inside)}" if inside else folder
                lines.append(f'mkdir -p "$(dirname {target})"')
                lines.append(f"[[ -e {target} ]] || mv {found[0]} {target}")
        self._placed.append((path, "\n".join([*lines, f"mkdir -p {folder}", f"place {folder} {word(path)}"])))
        node.changed(
            "This is a copy, made before the job starts. What `run` writes to it survives a reclaim and comes"
            f" back under workdir/{kept}, but does not reach the bucket."
        )
        self._note_nodes(node, path)

    def volume(self, node: Node, path: str) -> None:
        if _CACHE.search(path) and not is_for_results(path):
            self._placed.append((path, f"mkdir -p {word(path)}"))
            node.changed(f"{path} is a cache, so it starts empty on each machine and is not stored.")
        else:
            self.save(node, path)

    def save(self, node: Node, path: str) -> None:
        """Provides a folder in place of a bucket or volume that the job writes to."""
        path, self._saves = posixpath.normpath(path), True
        if _CHECKPOINTS.search(path) and not self._has_checkpoints:
            self._has_checkpoints = True
            self._placed.append((path, f'place "$DAYFLY_CHECKPOINT_DIR" {word(path)}'))
            kept = "keeps what is written there for later attempts and `fetch --checkpoints`"
        else:
            folder = f'"$DAYFLY_OUTPUT_DIR/{self._name(path, taken=self._names)}"'
            self._placed.append((path, f"mkdir -p {folder}\nplace {folder} {word(path)}"))
            kept = "stores what is written there as artifacts"
        node.changed(f"{path} starts empty, and the run {kept}. List data that was there under `inputs`.")
        self._note_nodes(node, path)

    def setup(self) -> list[str]:
        """Lines that go before the task's own, while errors still stop the script."""
        lines = [*self._first]
        if self.start:
            lines += [f"mkdir -p {word(self.start)}", *self.enter()]
        lines += [line for _, line in sorted(self._placed, key=lambda pair: pair[0].count("/"))]
        return [_PLACE, *lines] if any(re.search("(?m)^place ", line) for line in lines) else lines

    def enter(self) -> list[str]:
        return [f"cd {word(self.start)}"] if self.start else []

    def review(self, root: Node, scripts: str) -> None:
        if "workdir" not in self.draft.fields:
            how = "The task uploaded no folder. dayfly uploads the spec's, less what .dayflyignore names."
            root.changed(how)
        if self.start and not self._is_in_upload(self.start):
            root.changed("The scripts start outside the uploaded folder, so files saved there are not kept.")
        if not self._saves and "DAYFLY_OUTPUT_DIR" not in scripts:
            how = "The machine is deleted at the end. Only the workdir and $DAYFLY_OUTPUT_DIR are kept."
            root.changed(how)

    def _input(self, node: Node, address: str, path: str) -> tuple[str, bool] | None:
        """Adds an input. Returns its path on the machine, as a word for bash, and whether it is a folder."""
        is_folder = True
        if "://" not in address:
            if _CREDENTIALS.search(address) or _CREDENTIALS.search(path):
                why = "These look like credentials, which an input would copy to the store. Use `secrets`."
                node.drop(why)
                return None
            found = self.local(address)
            if not os.path.exists(found):  # noqa: PTH110
                node.changed(f"{found} does not exist here, and must before a launch.")
            address, is_folder = self.draft.local(address, found), not os.path.isfile(found)  # noqa: PTH113
        elif not address.lower().startswith(("s3://", "gs://")):
            why = "An input is local, or at `s3://` or `gs://`. For S3's API elsewhere, give an `endpoint`."
            node.drop(why)
            return None
        name = self._name(path, taken=self._names)
        if not self.draft.put(node, "inputs", {name: address}):
            return None
        return f'"$DAYFLY_INPUT_DIR/{name}"', is_folder

    def _note_nodes(self, node: Node, path: str) -> None:
        if "nodes" in self.draft.fields:
            node.changed(f"Each node has a {path} of its own, and does not see what another writes there.")

    def _is_in_upload(self, path: str) -> bool:
        return "workdir" in self.draft.fields and f"{path}/".startswith(f"{self.code}/")

    def _owns_start(self) -> bool:
        in_code = self.code is not None and f"{self.start}/".startswith(f"{self.code}/")
        return self.start in (None, _EMPTY) or in_code or self._start_is_input

    def _code_at(self, path: str, needs_empty: bool) -> str:
        if not path.startswith(("/", "~")):
            self.start = self.start or (_EMPTY if needs_empty else None)
            path = posixpath.join(self.start or ".", path)
        self.code = posixpath.normpath(path)
        return self.code

    def _name(self, path: str, taken: set[str]) -> str:
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", posixpath.basename(path)).strip(".-")[:80] or "files"
        name = stem if stem not in taken else f"{len(taken)}-{stem}"
        taken.add(name)
        return name


def is_for_results(path: str) -> bool:
    return bool(_WRITTEN.search(path))


def word(path: str) -> str:
    """A path on the machine, as one word for bash."""
    for prefix, start in (("~", '"$HOME"'), ("$DAYFLY_INPUT_DIR", '"$DAYFLY_INPUT_DIR"')):
        if path == prefix or path.startswith(f"{prefix}/"):
            return start + (shlex.quote(path.removeprefix(prefix)) if path != prefix else "")
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def exported(variables: dict[str, str]) -> list[str]:
    """All the variables, used or not, since a program that a script starts may read them too."""
    return [f'export {name}="{value}"' for name, value in variables.items()]


def script(*parts: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n" if any(parts) else ""
