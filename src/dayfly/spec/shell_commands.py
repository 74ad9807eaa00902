"""Splits a bash script into its simple commands, as far as that can be done with certainty."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

UNKNOWN = "\0"  # in a word, stands for what only bash can work out
_EXPANSION = r"""\$\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|\$\{[^{}]*+\}|`[^`]*+`"""
_TOKEN = re.compile(
    rf"""(?P<space>[ \t]+|\\\n|\#[^\n]*)
    |(?P<redirect>(?:\d*|&)(?:>>|>&|<&|>\|?|<<<|<(?!<)))
    |(?P<end>&&|\|\||\|&?|[;&\n])
    |(?P<word>(?:{_EXPANSION}|'[^']*+'|"(?:{_EXPANSION}|\\.|[^"\\])*+"|\\.|[^\s;&|<>()'"\\`])++)""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = ("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!")
_NOT_FOLLOWED = ("case", "function", "select", "{", "coproc", "alias", "exit", "trap")
_TESTS = ("[", "[[", "test", "command", "which", "type")


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    redirects: list[str] = field(default_factory=list)
    text: str = ""
    is_certain: bool = True  # False if it may be skipped, or may fail without ending the script


def commands(script: str, args: Sequence[str] = ()) -> tuple[list[Command], bool]:
    """The commands, and whether that is all. They end at such things as a subshell or a here-document."""
    found: list[Command] = []
    blocks: list[str] = []
    for chain, has_fallback in _chains(script, args):
        if not chain:
            return found, False
        is_guarded = has_fallback
        for command in chain:
            while command.words and command.words[0] in _KEYWORDS:
                keyword = command.words.pop(0)
                is_guarded = is_guarded or keyword == "!"
                if keyword in ("if", "while", "until"):
                    blocks.append(keyword)
                elif keyword in ("fi", "done") and blocks:
                    blocks.pop()
            program = command.words[0] if command.words else ""
            if program in _NOT_FOLLOWED or (program == "set" and "+e" in command.text):
                if not (program == "exit" and (is_guarded or blocks)):
                    return found, False
            elif program == "for":
                blocks.append(program)
            is_guarded = is_guarded or program in _TESTS
            command.is_certain = not is_guarded and set(blocks) <= {"for"}
            if command.words or command.redirects:
                found.append(command)
    if len(found) == 1 and not re.search(r"\$\{?[@*#1-9]", script):
        found[0].words += map(_argument, args)
    return found, True


def _chains(script: str, args: Sequence[str]) -> Iterator[tuple[list[Command], bool]]:
    """Each list like `a && b | c`, and whether it has a `||`. An empty one means that the rest is unread."""
    script += "\n\n"
    chain, fallbacks, is_target, at = [Command()], list[int](), False, 0
    while at < len(script):
        if not (token := _TOKEN.match(script, at)):
            yield [], False
            return
        at, text, command = token.end(), token[0], chain[-1]
        if token.lastgroup == "word":
            words = map(_argument, args) if text in ('"$@"', '"${@}"') else [_word(text)]
            (command.redirects if is_target else command.words).extend(words)
            command.text, is_target = f"{command.text} {text}", False
        elif token.lastgroup == "redirect":
            is_target = True
        elif token.lastgroup == "end" and command.text:
            if text in (";", "&", "\n"):
                if fallbacks == [len(chain) - 1] and re.fullmatch(r" exit( [1-9]\d*)?", command.text):
                    chain, fallbacks = chain[:-1], []  # the same as without it, under `set -e`
                yield chain, bool(fallbacks)
                chain, fallbacks = [], []
            elif text == "||":
                fallbacks.append(len(chain))
            chain.append(Command())


def _argument(text: str) -> str:
    return text.replace("$", UNKNOWN)


def _word(text: str) -> str:
    if text in ("[", "[[", "{"):
        return text
    marked = re.sub(rf"{_EXPANSION}|[$*?\[{{~]", UNKNOWN, text.replace("\\\n", ""))
    try:
        return "".join(shlex.split(marked))
    except ValueError:
        return UNKNOWN
