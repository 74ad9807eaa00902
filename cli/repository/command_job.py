"""The job of `dayfly run -- COMMAND`: the current folder, its requirements, and that command."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from dayfly.cli.repository import requirements
from dayfly.errors import UsageError
from dayfly.spec.env_secrets import credentials_in

_VARIABLE = re.compile(r"(\$DAYFLY_\w+|\$\{DAYFLY_\w+\})")
_OPTIONAL = re.compile(r"\$\{DAYFLY_\w+:[+-][\w=./ -]*\}")  # such as ${DAYFLY_RESUMED:+--resume}
# A word of bash that another word follows.
_WORD = re.compile(r"""((?:[^\s'"\\;&|<>()`]|'[^']*'|"[^"\\`]*"|\\.)+)[ \t]+(?=[^\s;&|#])""")
_LITERAL = re.compile(r"""(?:[^'"\\$]|'[^']*'|"[^"$]*"|\\.)*""")
_EXAMPLE = "`dayfly run job.yaml`, or a command after `--`, like `dayfly run -- python train.py`"


def job_of(
    words: Sequence[str], overrides: Mapping[str, object]
) -> tuple[dict[str, object], dict[str, object]]:
    """The spec, and all that overrides it."""
    if not words:
        raise UsageError("there is no JOB and no command", f"Give a spec file, like {_EXAMPLE}.")
    here = Path.cwd()
    folder = (here / Path(str(overrides.get("workdir", "."))).expanduser()).resolve()
    if "workdir" not in overrides and folder in (Path.home().resolve(), *Path.home().resolve().parents):
        hint = "Change to your project's folder, or add `--set workdir=.` if you mean it."
        raise UsageError(f"this would upload all of {folder}", hint)
    typed = overrides_for(words, folder)
    run = str(typed.pop("run"))
    spec = implied_spec(folder, overrides, run) | {"run": run}
    if isinstance(listed := overrides.get("secrets"), list):  # a name may not be in both
        overrides = {**overrides, "secrets": [name for name in listed if f"env.{name}" not in typed]}
    return spec, {**typed, **overrides}


def implied_spec(folder: Path, given: Collection[str], run: str) -> dict[str, object]:
    """What a command gets without asking, if flags set the keys in `given`."""
    spec: dict[str, object] = {"name": folder.name[:200] or "job"}
    if "gpu" not in given:  # a cloud needs one
        spec["provider"] = "local"
    if "setup" not in given:
        found = requirements.of(folder, "" if "image" in given else run)
        spec |= {"setup": "\n".join(found.setup) or None, "env": found.env()}
        if "image" not in given:
            spec["python"] = found.python
    return spec


def overrides_for(words: Sequence[str], folder: Path) -> dict[str, object]:
    """`run`, and `env.NAME` for each credential that the command starts with, so that it becomes a secret."""
    script = script_of(words, folder)
    settings, at = [], 0
    while found := _WORD.match(script, at):
        name, is_setting, value = shlex.split(found[1])[0].partition("=")
        if not (name.isidentifier() if is_setting else name == "env"):
            break
        if is_setting and _LITERAL.fullmatch(found[1]):
            settings.append((name, value, found))
        at = found.end()
    secrets = credentials_in({name: value for name, value, _ in settings})
    for name, _, found in reversed(settings):
        if name in secrets:
            script = script[: found.start()] + script[found.end() :]
    return {"run": script, **{f"env.{name}": value for name, value in secrets.items()}}


def script_of(words: Sequence[str], folder: Path) -> str:
    """One word is bash, such as 'a && b'. Several arrive as typed, except that `$DAYFLY_*` is expanded."""
    first = words[0]
    if first.startswith("-") or not first.strip():
        hint = "dayfly's own flags, and JOB if there is one, go before `--`."
        raise UsageError(f"the command starts with `{first}`, which is not a program", hint)
    if program := {".py": "python", ".sh": "bash"}.get(Path(first).suffix):
        file = folder / first
        if (
            re.fullmatch(r"[\w./-]+", first)
            and file.is_file()
            and not ("/" in first and file.stat().st_mode & 0o100)
        ):
            raise UsageError(f"`{first}` is not a program", f"Write `-- {program} {first}`.")
    if len(words) == 1:
        return first
    settings = next((at for at, word in enumerate(words) if not re.match(r"[A-Za-z_]\w*=", word)), 0)
    pairs = (word.partition("=") for word in words[:settings])
    return " ".join(
        [*(f"{name}={_quoted(value)}" for name, _, value in pairs), *map(_quoted, words[settings:])]
    )


def _quoted(word: str) -> str:
    if _OPTIONAL.fullmatch(word):
        return word
    parts = filter(None, _VARIABLE.split(word))
    return "".join(f'"{part}"' if _VARIABLE.fullmatch(part) else shlex.quote(part) for part in parts) or "''"
