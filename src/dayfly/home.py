"""Where dayfly keeps local state."""

import os
import tempfile
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("DAYFLY_HOME")
    return (Path(chosen).expanduser() if chosen else platformdirs.user_data_path("dayfly")).resolve()


def write_private(path: Path, text: str, *, replace: bool = True) -> None:
    """Write a file that only this user can read, so that a reader sees all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(text)
        (os.replace if replace else os.link)(draft, path)
    except FileExistsError:
        pass
    finally:
        Path(draft).unlink(missing_ok=True)
