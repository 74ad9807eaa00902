"""What a command's shell scripts expect of the project's virtual environment."""

import re
from pathlib import Path

from dayfly.spec.text import MAX_BYTES


def text_of(command: str, folder: Path) -> str:
    """The command and the scripts that it starts, directly or not, without comments."""
    texts, seen = [command], set[Path]()
    for text in texts:
        for name in re.findall(r"(?<![\w./-])[\w./-]{1,200}\.(?:ba)?sh\b", text):
            if (file := folder / name.lstrip("/")) not in seen:
                seen.add(file)
                texts.append(re.sub(r"(?m)(^|\s)#.*", "", source_of(file).decode(errors="replace")))
    return "\n".join(texts)


def expected_venv(text: str) -> str | None:
    """The folder that the scripts take Python from, unless they make it themselves."""
    used = re.search(r"(?<![\w.-])(\.?venv)/bin\b", text)
    return used[1] if used and not re.search(r"(-m|\buv) +venv\b|\bvirtualenv\b", text) else None


def source_of(file: Path) -> bytes:
    try:
        if not file.is_file():
            return b""
        with file.open("rb") as opened:
            return opened.read(MAX_BYTES)
    except OSError:
        return b""
