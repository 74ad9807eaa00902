"""Finds the scripts that a job's `setup` and `run` start, and says which of them must be in the upload."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dayfly.spec.model import JobSpec
from dayfly.spec.shell_commands import UNKNOWN, Command, commands

_PYTHON = r"python[\d.]*"
_WRAPPERS = ("env", "exec", "time", "nohup", "sudo", "nice")
# The start of a command that puts no script into the workdir, except by a redirect.
_WRITES_NO_SCRIPT = re.compile(
    r"(?!.* (-t|--target|--src|--prefix|--root)\b)"
    r"((pip[\d.]*|uv pip|conda|mamba|poetry|uv tool run poetry) (install|uninstall|list|freeze|show)"
    r"|uv (sync|lock)|apt|apt-get|(wandb|huggingface-cli|hf auth) login|nvidia-smi|echo|printf"
    r"|export|unset|set|cd|mkdir|chmod|ls|pwd|cat|df|free|date|sleep|ulimit|true|:"
    r"|for|exit|test|which|\[\[?|)( .*)?",
    re.DOTALL,
)
_LAUNCHER_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
# Flags that take no value. After any other, a word may be the flag's value.
_LAUNCHER_SWITCHES = re.compile(
    r"--(standalone|use.\w+|multi.gpu|cpu|tpu|debug|quiet|force.multi|no.local.rank|no.ssh|same.network)"
)
_UV_SWITCHES = re.compile(
    r"-[qvs]|--(frozen|locked|active|offline|quiet|isolated|script|no-(sync|dev|project)|all-\w+)"
)
_UV_VALUES = re.compile(r"-p|--(with|extra|group|python|env-file|project|package|index)")


class Named(NamedTuple):
    name: str  # a path, or a module's dotted name
    kind: str = "file"  # or `module`, `requirements`, or `on PATH` for a name that bash also looks for there


class Script(NamedTuple):
    key: str  # `setup` or `run`
    folder: str  # where the command runs, from the workdir
    named: Named
    earlier: str  # the commands before it
    writers: str  # those of them that may have written any file

    def is_made(self, path: str) -> bool:
        """Whether an earlier command names the file, or may write and names its source or a folder above."""
        *folders, name = path.split("/")
        own = "|".join(map(re.escape, (name, posixpath.basename(self.named.name) or name)))
        stem = re.escape(posixpath.splitext(name)[0])
        makers = [rf"{stem}\.(ipynb|in|j2|c|cc|cpp|cu)"]
        makers += [
            rf"{re.escape(one)}(\.git|\.zip|\.tar[.\w]*|\.tgz)?/?" for one in folders if one.strip(".")
        ]
        return bool(
            re.search(rf"(?<![\w-])({own})\b", self.earlier)
            or re.search(rf"(?<![\w-])({'|'.join(makers)})(?![\w./-])", self.writers)
        )


def of_job(spec: JobSpec) -> Iterator[Script]:
    """Those that the job cannot do without."""
    earlier = writers = ""
    for key, text, args in (("setup", spec.setup, ()), ("run", spec.run, spec.args)):
        found, is_whole = commands(text or "", args)
        folder: str | None = "."
        for command in found:
            words = _unwrapped(command.words)
            for named in _named(words) if command.is_certain else ():
                is_plain = not re.search(f"{UNKNOWN}|://|^-|^$", named.name)
                # Such as `.venv/bin/python`, which an installer may have made.
                is_installed = earlier and "bin" in named.name.split("/") and not named.name.startswith("/")
                if folder and is_plain and not is_installed:
                    yield Script(key, folder, named, earlier, writers)
            writers += command.text if _may_write(command, words) else ""
            folder = folder and _folder_after(folder, words, command.is_certain)
            earlier += "" if words[:1] == ["cd"] else command.text
        if not is_whole:
            earlier, writers = f"{earlier} {text}", f"{writers} {text}"


def _may_write(command: Command, words: Sequence[str]) -> bool:
    line = re.sub(rf"^{_PYTHON} -m ", "", " ".join(words))
    has_unknown_target = any(UNKNOWN in posixpath.basename(target) for target in command.redirects)
    runs_more = re.search(r"\$\((?!nproc|pwd|date|nvidia-smi)|`", command.text)
    return bool(has_unknown_target or runs_more or not _WRITES_NO_SCRIPT.fullmatch(line))


def _folder_after(folder: str, words: Sequence[str], is_certain: bool) -> str | None:
    """None once it is unknown, or outside the workdir."""
    match words:
        case ["cd", target] if is_certain and not re.search(f"{UNKNOWN}|^[-/]", target):
            moved = posixpath.normpath(posixpath.join(folder, target))
            return None if moved.startswith("..") else moved
        case ["source" | ".", file] if file.endswith(("/activate", ".env")):
            return folder
        case ["cd" | "pushd" | "popd" | "eval" | "source" | "." | "builtin" | "command", *_]:
            return None
    return None if words and words[0].startswith(UNKNOWN) else folder


def _unwrapped(words: Sequence[str]) -> list[str]:
    """Without the variables and the programs that come before the real command."""
    match words:
        case [first, *rest] if first in _WRAPPERS or re.match(r"[A-Za-z_]\w*=", first):
            return _unwrapped(rest)
        case ["timeout", limit, *rest] if limit[:1].isdigit():
            return _unwrapped(rest)
    return list(words)


def _named(words: Sequence[str]) -> list[Named]:
    match words:
        case [program, *rest] if re.fullmatch(_PYTHON, program):
            return _of_python(rest)
        case ["torchrun" | "deepspeed", *rest] | ["accelerate", "launch", *rest]:
            return _of_launcher(rest)
        case ["uv", "run", *rest]:
            return _of_uv_run(rest)
        case ["poetry", "run", *rest]:
            return _named(rest)
        case ["pip" | "pip3", "install", *rest] | ["uv", "pip", "install", *rest] if (
            "--directory" not in rest
        ):
            files = _values(rest, "-r", "--requirement", "-c", "--constraint")
            return [Named(file.name, "requirements") for file in files]
        case ["bash" | "sh", flags, *rest] if re.fullmatch("-[euxv]+", flags):
            return _named(["bash", *rest])
        case ["bash" | "sh" | "source" | ".", script, *_] if not script.startswith("+"):
            if "/" in script:
                return [Named(script)]
            return [Named(script, "on PATH")] if "." in script else []  # such as conda's `activate`
        case [program, *_] if "/" in program:
            return [Named(program)]
    return []


def _of_python(words: Sequence[str]) -> list[Named]:
    match words:
        case [flags, *rest] if re.fullmatch("-[uBOEsqb]+", flags):
            return _of_python(rest)
        case ["-W" | "-X", _, *rest]:
            return _of_python(rest)
        case ["-m" | "-um", "pip", *rest]:
            return _named(["pip", *rest])
        case ["-m" | "-um", module, *rest]:
            return _of_launcher(rest) if module in _LAUNCHER_MODULES else [Named(module, "module")]
    return [Named(word) for word in words[:1]]


def _of_launcher(words: Sequence[str]) -> list[Named]:
    match words:
        case ["-m" | "--module", module, *_]:
            return [Named(module, "module")]
        case [flag, *rest] if flag.startswith("-") and not re.match("--no.python|--module|-m$", flag):
            config = _values(words[: 1 if "=" in flag else 2], "--config_file", "--config-file")
            if "=" in flag or _LAUNCHER_SWITCHES.fullmatch(flag) or (rest and rest[0].startswith("-")):
                return config + _of_launcher(rest)
            # If an unknown flag has no value after all, the next word is the script, and the rest is its own.
            return config + (_of_launcher(rest[1:]) if rest and not rest[0].endswith(".py") else [])
        case [script, *_] if script.endswith(".py"):
            return [Named(script)]
    return []


def _of_uv_run(words: Sequence[str]) -> list[Named]:
    match words:
        case ["-m" | "--module", module, *_]:
            return [Named(module, "module")]
        case [flag, *rest] if flag == "--" or _UV_SWITCHES.fullmatch(flag):
            return _of_uv_run(rest)
        case [flag, *rest] if _UV_VALUES.fullmatch(flag.partition("=")[0]):
            return _of_uv_run(rest if "=" in flag else rest[1:])
        case [script, *_] if script.endswith(".py"):
            return [Named(script)]
    return [] if words and words[0].startswith("-") else _named(words)


def _values(words: Sequence[str], *flags: str) -> list[Named]:
    spaced = [value for flag, value in itertools.pairwise(words) if flag in flags]
    joined = [value for flag, _, value in (word.partition("=") for word in words) if flag in flags and value]
    return [Named(value) for value in (*spaced, *joined)]
