"""The spec that is being written, and the rules that hold whichever tool the task was for."""

import os
import re
from pathlib import Path
from typing import Any

from dayfly.errors import UsageError
from dayfly.spec.document import Document
from dayfly.spec.importers.source import Node, Source
from dayfly.spec.model import JobSpec
from dayfly.spec.units import parse_usd
from dayfly.spec.validation_errors import validated

_ORDER = (
    "name provider placement regions gpu market nodes disk python image limits workdir inputs env secrets"
    " tags setup run"
)
_ANY_GPU = "16GB+"
_NO_SSH = (
    "The nodes have no ssh between them, so mpirun, pdsh and DeepSpeed's hostfile cannot start work on the"
    " others. Every node runs the script: use torchrun, or another launcher that starts on each."
)


class Draft:
    def __init__(self, source: Source, folder: Path | None) -> None:
        self.source, self.folder = source, folder
        self.fields: dict[str, Any] = {}
        self.unavailable: list[tuple[Node, str]] = []
        """The accelerators that dayfly cannot rent, and why. The task is refused if it has no other."""

    def accepts(self, node: Node, field: str, value: object) -> bool:
        """Whether a spec can hold the value. If not, the task's key is dropped, with the reason why."""
        try:
            validated(JobSpec, {"run": "x", field: value}, Document("", {}))
        except UsageError as error:
            node.drop(f"{error.what.partition(': ')[2]}. {error.hint or ''}".strip())
            return False
        return True

    def put(self, node: Node, field: str, value: object) -> bool:
        """Sets a field. If it already holds keys, the new keys are added to them."""
        if accepted := self.accepts(node, field, value):
            if isinstance(value, dict):
                self.fields.setdefault(field, {}).update(value)
            else:
                self.fields[field] = value
        return accepted

    def copy(self, node: Node, field: str) -> None:
        if node:
            self.put(node, field, node.text().strip())

    def add(self, field: str, *values: str) -> None:
        self.fields[field] = list(dict.fromkeys([*self.fields.get(field, ()), *values]))

    def lacks(self, node: Node, why: str) -> None:
        self.unavailable.append((node, why))
        node.drop(f"{why}; `dayfly gpus --models` lists its GPUs.")

    def nodes(self, node: Node) -> None:
        if node and (count := node.parsed(whole_number)) > 1:
            self.fields["nodes"] = count
            node.changed(_NO_SSH)

    def price(self, node: Node) -> None:
        """Sets the price limit. Call it after `nodes`."""
        count = self.fields.get("nodes", 1)
        if self.put(node, "limits", {"price": f"{node.parsed(parse_usd) * count:f}"}):
            whole = f"all {count} machines with their volumes and addresses"
            node.changed(f"`limits.price` is for {whole if count > 1 else 'the volume and address too'}.")

    def tags(self, node: Node) -> None:
        for entry in node.entries():
            self.put(entry, "tags", {entry.key: entry.text()})

    def local(self, typed: str, found: Path) -> str:
        """A path on this computer, as the spec gives it."""
        if typed.startswith(("/", "~/")):
            return typed
        relative = os.path.relpath(found, self.folder) if self.folder else str(found)
        return f"./{relative}" if relative.startswith("~") else relative

    def finished(self) -> dict[str, Any]:
        fields, root = self.fields, self.source.root
        if not fields.get("gpu"):
            if self.unavailable:
                node, why = self.unavailable[0]
                raise node.error(why, "Choose one that `dayfly gpus --models` lists, and import again.")
            if any(map(fields.get, ("provider", "image", "regions", "market"))):
                fields["gpu"] = [_ANY_GPU]
                how = f"A cloud job needs a GPU, so `gpu` is `{_ANY_GPU}`: any card."
                root.changed(how)
            else:
                fields |= {"provider": ["local"], "disk": None}
                root.changed("The task has no GPU, so it runs on this computer. For a cloud, add a `gpu`.")
        fields["provider"] = fields.get("provider") or ["any"]
        if len(fields["provider"]) == 1:
            fields["placement"] = None
        if "duration" not in fields.get("limits", ()):
            root.changed("The task had no time limit. This job is ended after 24h; set `limits.duration`.")
        for name in ("provider", "gpu"):
            if len(fields.get(name, ())) == 1:
                fields[name] = fields[name][0]
        return {name: fields[name] for name in _ORDER.split() if fields.get(name)}


def whole_number(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", text):
        raise ValueError(f"`{text}` is not a count. Give a whole number from 1.")
    return int(text)
