"""`--env-file`: lines of NAME=VALUE. Nothing is expanded or run, and no message repeats a value."""

import contextlib
import hashlib
import io
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dayfly.errors import UsageError
from dayfly.spec.text import CURLY_QUOTES, MAX_ENV_BYTES, read_text
from dayfly.spec.token_patterns import TOKEN, is_credential

# Secrets get a prefix, so that a key that is meant for the job cannot become the launcher's login.
_HELD = "DAYFLY_ENV_FILE_SECRET_"
_GIVEN = "DAYFLY_ENV_FILE_VALUE_"
_IN_USE = "DAYFLY_ENV_FILES"
_NAME = re.compile(r"\s*(?:export[^\S\n]+)?([A-Za-z_][A-Za-z0-9_]*)[^\S\n]*=[^\S\n]*")
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "$": "$"}
_LAUNCHERS = re.compile(r"PATH|HOME|(DAYFLY|PULUMI)_\w*")
_CREDENTIAL_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|(TOKEN|KEY)(_|[0-9]*$)|(^|_)(PASS|PWD|PAT|AUTH|DSN)(_|$)",
    re.IGNORECASE,
)
_CREDENTIAL_VALUE = re.compile(rf"^{TOKEN.pattern}|PRIVATE KEY|://[^/\s@]*:[^/\s@]+@")


@dataclass(frozen=True)
class Variables:
    """The variables of the env files, by where each goes."""

    env: dict[str, str]
    secrets: dict[str, str]
    left_out: tuple[str, ...]


def use(paths: Sequence[str], secrets: Collection[str], env: Collection[str]) -> Variables:
    """Reads the files, and keeps their secrets for this process and its engine. A later file wins."""
    values = {name: value for path in paths for name, value in read(Path(path).expanduser()).items()}
    found = sort(values, secrets, env)
    os.environ.update({_HELD + name: value for name, value in found.secrets.items() if value})
    os.environ.update({_GIVEN + name: value for name, value in found.env.items()})
    resolved = [Path(path).expanduser().resolve() for path in paths]
    os.environ[_IN_USE] = "\n".join(map(str, resolved))
    for path in filter(Path.is_file, resolved):
        with contextlib.suppress(OSError):  # `validate` works with a read-only home
            (folder := _used_folder()).mkdir(parents=True, exist_ok=True, mode=0o700)
            (folder / hashlib.sha256(bytes(path)).hexdigest()).write_bytes(bytes(path))
    return found


def environment() -> dict[str, str]:
    """This process's environment, plus the secrets of its env files."""
    held = {name.removeprefix(_HELD): value for name, value in os.environ.items() if name.startswith(_HELD)}
    return {**os.environ, **held}


def has_given(name: str, value: str) -> bool:
    """Whether an env file of this process has set the variable to that."""
    return os.environ.get(_GIVEN + name) == value


def in_use() -> list[Path]:
    """The env files that were read, which must not be uploaded."""
    return [Path(line) for line in os.environ.get(_IN_USE, "").splitlines()]


def ever_used() -> list[Path]:
    """Those that any command on this computer has read, so that a launch without the flag knows them."""
    with contextlib.suppress(OSError):
        return [Path(os.fsdecode(note.read_bytes())) for note in _used_folder().iterdir()]
    return []


def _used_folder() -> Path:
    from dayfly.home import home  # the agent imports this module, and does not have platformdirs

    return home() / "env-files"


def sort(values: dict[str, str], secrets: Collection[str], env: Collection[str]) -> Variables:
    """A likely credential goes to the job only if its spec names the variable."""
    hidden = {name: value for name, value in values.items() if name in secrets}
    lower = {name.lower() for name in secrets}

    def is_plain(name: str, value: str) -> bool:
        if name in hidden or any(len(other) >= 8 and other in value for other in hidden.values()):
            return False
        suspect = _CREDENTIAL_NAME.search(name) or _CREDENTIAL_VALUE.search(value) or name.lower() in lower
        return name in env or not (suspect or is_credential(name, value) or _LAUNCHERS.fullmatch(name))

    plain = {name: value for name, value in values.items() if is_plain(name, value)}
    return Variables(
        plain, hidden, tuple(name for name in values if name not in plain and name not in hidden)
    )


def read(path: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    lines: dict[str, int] = {}
    for name, value, line in _entries(read_text(path, "Give a file with lines of NAME=VALUE."), str(path)):
        where = f"{path}:{line}"
        if values.get(name, value) != value:
            hint = f"Keep one; the first is on line {lines[name]}."
            raise UsageError(f"`{name}` is given twice", hint, where)
        if len(value.encode()) > MAX_ENV_BYTES:
            what = f"the value of `{name}` is over the limit of {MAX_ENV_BYTES:,} bytes"
            raise UsageError(what, "Pass it as one of the job's `inputs`.", where)
        values[name], lines[name] = value, line
    return values


def _entries(text: str, file: str) -> Iterator[tuple[str, str, int]]:
    """Each name, value and line. `dotenv_values` would skip a bad line with a mere warning."""
    from dotenv.parser import parse_stream  # the agent imports this module, and does not have dotenv

    # dotenv's escapes would change the `\b` of a Windows path or a password, so it sees only those of quotes.
    hidden = re.sub(r'\\\\|\\(?!")', lambda found: "\0" * len(found[0]), text)
    for name, value, (source, line), failed in parse_stream(io.StringIO(hidden)):
        if name is None and not failed:
            continue
        line += source.removesuffix(source.lstrip()).count("\n")
        where = f"{file}:{line}"
        if not (start := _NAME.match(source)):
            hint = "A name has letters, digits and `_`. Put quotes around a value of several lines."
            raise UsageError("this line is not NAME=VALUE", hint, where)
        if source.startswith(tuple(CURLY_QUOTES), start.end()):
            raise UsageError(f"the value of `{start[1]}` is in curly quotes", "Type straight ones.", where)
        if value is None:
            hint = "End the value with the quote that starts it, and put only a # comment after that."
            raise UsageError(f"the quotes of `{start[1]}` do not match", hint, where)
        value = value.replace("\0", "\\")
        if source.startswith('"', start.end()):
            value = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), value)
        yield start[1], value, line
