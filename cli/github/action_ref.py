"""How a user's workflows refer to the action. dayfly has no address of its own, so none is assumed."""

import base64
import hashlib
import io
import json
import re
import zipfile
from importlib import metadata
from pathlib import Path

import dayfly
from dayfly.cli.github.workflows import TEMPLATES
from dayfly.errors import UsageError
from dayfly.record.walk import walk

COPY = "./.github/actions/dayfly"


def checked(action: str, root: Path) -> str:
    if re.fullmatch(r"\./[\w./-]*", action, re.ASCII) and ".." not in action.split("/"):
        if not (root / action / "action.yml").is_file():
            raise UsageError(f"{root / action} has no action.yml", "Name a clone of dayfly.", "--action")
    elif not re.fullmatch(r"\w[\w-]*/[\w.-]+(/[\w./-]+)?@[\w./-]+", action, re.ASCII):
        hint = "Give OWNER/REPO@COMMIT of your copy of dayfly on GitHub, or ./PATH of one in this repository."
        raise UsageError(f"`{action}` cannot name an action", hint, "--action")
    return action


def installed_from() -> str | None:
    """OWNER/REPO@COMMIT, if pip installed dayfly from a repository on GitHub."""
    origin = json.loads(metadata.distribution("dayfly").read_text("direct_url.json") or "{}")
    found = re.fullmatch(
        r"(?:https|ssh)://(?:[^/@]*@)?github\.com/([\w-]+/[\w.-]+?)(?:\.git)?/?", origin.get("url", "")
    )
    commit = origin.get("vcs_info", {}).get("commit_id")
    if not (found and commit):
        return None
    return f"{'/'.join(filter(None, [found[1], origin.get('subdirectory')]))}@{commit}"


def copy() -> dict[str, bytes]:
    """The files of a local action that installs this version of dayfly, by path in the repository."""
    files = {name: (TEMPLATES / "action" / name).read_bytes() for name in ("action.yml", "constraints.txt")}
    files[f"dayfly-{metadata.version('dayfly')}-py3-none-any.whl"] = _wheel()
    return {f"{COPY.removeprefix('./')}/{name}": data for name, data in files.items()}


def _wheel() -> bytes:
    """Packed from what is installed, since the source that built it may be long gone."""
    found = walk(Path(dayfly.__file__).parent, lambda path, _: path.name.startswith((".", "__pycache__")))
    files = {f"dayfly/{name}": path.read_bytes() for name, path in found}
    # An editable install also has an egg-info, which does not list the dependencies as a wheel does.
    installed = next(one for one in metadata.distributions(name="dayfly") if one.read_text("METADATA"))
    info = f"dayfly-{installed.version}.dist-info"
    for name in ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            files[f"{info}/{name}"] = text.encode()
    listed = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in sorted(files.items()))
    files[f"{info}/RECORD"] = f"{listed}{info}/RECORD,,\n".encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in sorted(files.items()):
            entry = zipfile.ZipInfo(name)  # no timestamp, so that the same dayfly gives the same bytes
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
