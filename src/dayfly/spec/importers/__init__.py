"""Task files of other tools, as job specs."""

from pathlib import Path

from dayfly.errors import UsageError
from dayfly.spec import document as documents
from dayfly.spec.encoding import decode
from dayfly.spec.importers import dstack, skypilot
from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.source import Source
from dayfly.spec.importers.to_yaml import Imported

_WHAT_IT_TAKES = "Give a SkyPilot task, which has `run`, or a dstack one, which has `type: task`."
_OURS = {"provider", "gpu", "limits", "recipe"}
_SKYPILOT = {"run", "setup", "resources", "envs", "file_mounts", "num_nodes", "workdir"}


def import_task(path: Path, folder: Path | None = None) -> Imported:
    """Converts a task. Local paths become relative to `folder`, or absolute if no folder is given."""
    document = documents.read(path, _WHAT_IT_TAKES, _WHAT_IT_TAKES)
    source = Source(document, decode(path.read_bytes(), document.name) if path.is_file() else "")
    draft, keys = Draft(source, folder), set(document.data)
    if keys & {"type", "commands"}:
        tool = "dstack"
        dstack.convert(source.root, draft, path.absolute().parent.resolve())
    elif keys & _OURS:
        raise UsageError("this is already a dayfly job", "Check it with `dayfly validate`.", document.name)
    elif keys & _SKYPILOT:
        tool = "SkyPilot"
        skypilot.convert(source.root, draft, Path.cwd())
    else:
        raise UsageError("this is not a SkyPilot or dstack task", _WHAT_IT_TAKES, document.name)
    return Imported(tool, path.name, draft.finished(), source.notes())
