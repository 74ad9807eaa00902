"""How the spec's `args` reach its `run`."""

import re
import shlex
from collections.abc import Iterator, Sequence

from dayfly.spec.document import Document
from dayfly.spec.model import JobSpec

_USE = re.compile(r"\\.|\$\$|(?P<use>\$[@*1-9]|\$\{!?[@*1-9]|\$\{!#\})", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<blank>[ \t]+|\\\n|(?<![^\s;&|(])\#[^\n]*)
    |(?P<literal>'[^']*'|\$'(?:\\.|[^'\\])*')
    |(?P<redirection><<<|[<>]&|&>|>\|)
    |(?P<document><<-?[ \t]*(?P<quote>['"\\]?)(?P<end>[A-Za-z_][\w.-]*)['"]?)
    |(?P<open>[$<>]?\()|(?P<close>\))
    |(?P<separator>[;&|\n])
    |(?P<word>"(?:\\.|[^"\\])*"|`[^`]*`|\$\{[^}]*\}|\$[@*$\#\d]|\\.|\w+|.)""",
    re.VERBOSE | re.DOTALL,
)
_IMPLIED_USE = re.compile(r"\bgetopts\s|\bfor \w+\s*(;|\n|\sdo\b)")
_FUNCTION = re.compile(r"(function\s+[\w:.-]+(\s*\(\s*\))?|[\w:.-]+\s*\(\s*\))\s*(?P<body>[{(])")
_SET = re.compile(r"set([ \t]+[-+]\w*o[ \t]+\w+|[ \t]+[-+]\w+)*+[ \t]+(--(?![^\s;])|[^\s;&|<>#+-])")
_BRACE = re.compile(r"(?<![^\s;&)])(\{(?=\s)|\})")  # not those of `{a,b}` or `find -exec {}`
_Token = tuple[str, str, int]


def check(spec: JobSpec, document: Document) -> None:
    """Refuses arguments that the job would never see."""
    if not spec.args:
        return
    if any("\0" in word for word in spec.args):
        raise document.error(("args",), "an argument cannot hold a NUL character", "Remove it.")
    if spec.runs_our_code:
        key = "recipe" if spec.recipe else "bench"
        hint = f"Change its settings with `--set {key}.KEY=VALUE`."
        raise document.error((key,), "it takes no arguments, from `args` or after `--`", hint)
    if spec.run and _with_arguments(spec.run) is None:
        what = "it is more than one plain command, and does not use the arguments from `args` or after `--`"
        raise document.error(("run",), what, 'Write "$@" where they belong, like `python train.py "$@"`.')


def script(spec: JobSpec) -> str | None:
    """`run` with its arguments set. No line is added, so errors keep their numbers."""
    if not (spec.run and spec.args):
        return spec.run
    words = shlex.join(spec.args).replace("\n", "'$'\\n''")
    return f"set -- {words}; {_with_arguments(spec.run) or spec.run}"


def _with_arguments(run: str) -> str | None:
    """None if there is no telling where they belong."""
    tokens = list(_tokens(run))
    own = list(_before_set(run, list(_outside_functions(run, tokens))))
    code = "".join(text for kind, text, _ in own if kind != "literal" and not text.startswith(("#", '"')))
    expanded = (text for kind, text, _ in own if kind in ("word", "body"))
    if any(found["use"] for text in expanded for found in _USE.finditer(text)) or _IMPLIED_USE.search(code):
        return run
    depth, end, is_over = 0, 0, False
    for kind, text, at in tokens:
        if kind == "separator" and not depth:
            if text not in ";\n":
                return None
            is_over = end > 0
        elif kind not in ("blank", "body"):
            if is_over or (text == "(" and not depth):
                return None
            depth += {"open": 1, "close": -1}.get(kind, 0)
            end = at
    return f'{run[:end]} "$@"{run[end:]}' if end else None


def _outside_functions(run: str, tokens: Sequence[_Token]) -> Iterator[_Token]:
    """In a function, `$1` is the function's own argument."""
    bracket, body, depth = "", 0, 0
    for at, (kind, text, end) in enumerate(tokens):
        if not bracket and _starts_command(tokens, at) and (found := _FUNCTION.match(run, end - len(text))):
            bracket, body = found["body"], found.end()
        if not bracket:
            yield kind, text, end
        elif end >= body:
            if bracket == "(":
                depth += {"open": 1, "close": -1}.get(kind, 0)
            elif end == body or _BRACE.match(run, end - len(text)):
                depth += 1 if text == "{" else -1
            bracket = bracket if depth else ""


def _before_set(run: str, tokens: Sequence[_Token]) -> Iterator[_Token]:
    """`set --` replaces the arguments until its shell ends. After a look at `$#`, it only gives defaults."""
    depth, set_at, is_replaced, has_counted = 0, None, False, False
    for at, (kind, text, end) in enumerate(tokens):
        depth = max(0, depth + {"open": 1, "close": -1}.get(kind, 0))
        has_counted = has_counted or (kind == "word" and ("$#" in text or "${#}" in text))
        if set_at is None:
            if not has_counted and _starts_command(tokens, at) and _SET.match(run, end - len(text)):
                set_at = depth
        elif depth < set_at:
            set_at, is_replaced = None, False
        elif kind == "separator" and depth == set_at:
            is_replaced = True
        if not is_replaced:
            yield kind, text, end


def _starts_command(tokens: Sequence[_Token], at: int) -> bool:
    if tokens[at][0] != "word":
        return False
    before = (tokens[earlier] for earlier in reversed(range(at)) if tokens[earlier][0] != "blank")
    kind, text, _ = next(before, ("separator", "", 0))
    is_keyword = text in ("{", "then", "else", "do")
    return kind in ("separator", "open", "close", "body") or is_keyword


def _tokens(run: str) -> Iterator[_Token]:
    """Each one's kind, text and end. A here-document's lines are a `body`, unless bash takes them as text."""
    at, documents = 0, []
    while found := _TOKEN.match(run, at):
        at = found.end()
        yield found.lastgroup or "word", found[0], at
        if found["document"]:
            documents.append(found)
        while found[0] == "\n" and documents:
            opening = documents.pop(0)
            last = re.compile(rf"^\t*{re.escape(opening['end'])}$|\Z", re.MULTILINE).search(run, at)
            assert last
            if not opening["quote"]:
                yield "body", run[at : last.start()], last.end()
            at = last.end()
