"""Runs a model's chat template as transformers does, with only jinja2, so that the launcher can too."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox
import jinja2.utils


class _Generation(jinja2.ext.Extension):
    """Some templates mark answers with this tag. Few do, so it is not relied on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


class _Namespace(jinja2.utils.Namespace):
    """Without private names, through which a template could pose as one of Python's own objects."""

    def __init__(self, given: Any = (), /, **more: Any) -> None:
        super().__init__()
        for name, value in dict(given, **more).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace cannot hold `{name}`")
        super().__setitem__(name, value)


class _Dict:
    """`dict`, without the methods of its class that change an object."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *given: Any, **more: Any) -> dict[Any, Any]:
        return dict(*given, **more)


def render(
    source: str,
    turns: Sequence[Mapping[str, Any]],
    tools: Sequence[Mapping[str, Any]],
    asking: bool,
    variables: Mapping[str, object],
) -> str:
    """`asking` opens the assistant's next turn. A template is a program, and may raise any error."""
    given = {"messages": turns, "tools": list(tools) or None, "documents": None}
    return _compiled(source).render(given, add_generation_prompt=asking, **variables)


@functools.cache
def _compiled(source: str) -> jinja2.Template:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _json
    # One time for all rows, since their renderings are compared.
    helpers = {"raise_exception": _refuse, "strftime_now": datetime.now().astimezone().strftime}
    return environment.from_string(source, helpers | {"namespace": _Namespace, "dict": _Dict()})


def _json(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
