"""An imported job as YAML that people can read."""

import io
import re
import textwrap
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from dayfly.spec.importers.source import Kind, Note

_HEADINGS = {"dropped": "Not carried over:", "changed": "Different here:"}
_BULLET = textwrap.TextWrapper(108, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)


@dataclass(frozen=True)
class Imported:
    tool: str
    file: str
    spec: dict[str, Any]
    notes: tuple[Note, ...]

    def noting(self, kind: Kind, why: str) -> "Imported":
        return replace(self, notes=(*self.notes, Note(kind, "", None, why)))

    def report(self) -> list[str]:
        lines = []
        for kind, heading in _HEADINGS.items():
            found = [_one_line(str(note)) for note in self.notes if note.kind == kind]
            if found:
                lines.append(heading)
            for text in found:
                lines += _BULLET.wrap(text)
        return lines

    def yaml(self) -> str:
        writer, out = YAML(), io.StringIO()
        writer.width = 2**30
        writer.dump(_styled(self.spec), out)
        header = [f"Imported from the {self.tool} task {_one_line(self.file)}.", *self.report()]
        return "".join(f"# {line}\n" for line in header) + f"\n{out.getvalue()}"


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _styled(value: Any) -> Any:
    if isinstance(value, dict):
        return {_quoted(key): _styled(item) for key, item in value.items()}
    if isinstance(value, list):
        items = CommentedSeq(value)
        items.fa.set_flow_style()
        return items
    if not isinstance(value, str):
        return value
    # A block cannot hold control characters, and is easily misread if it starts or ends with blanks.
    if re.fullmatch(r"\S.*\S[ \t]*\n", value, re.DOTALL) and re.sub(r"[\n\t]", "", value).isprintable():
        return LiteralScalarString(value)
    return _quoted(value)


def _quoted(text: str) -> str:
    return text if text.isprintable() and text != "<<" else DoubleQuotedScalarString(text)
