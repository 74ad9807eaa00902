"""The base class of every section of a spec."""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Container
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dayfly.spec.text import folded

Word = Annotated[str, Field(min_length=1, max_length=1024)]


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The docstrings under a model's fields. pydantic would parse every model's source at every start."""
    found: dict[str, str] = {}
    for kind in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
        assert isinstance(definition, ast.ClassDef)
        for pair in itertools.pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def _add_to_schema(schema: dict[str, Any], model: type[BaseModel]) -> None:
    for name, text in descriptions(model).items():
        schema["properties"][name]["description"] = text


class Section(BaseModel):
    """A part of a spec, such as a provider's options. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, json_schema_extra=_add_to_schema)

    @model_validator(mode="before")
    @classmethod
    def _keys_as_typed(cls, value: Any) -> Any:
        """Letter case does not count in a key or a choice, and a key without a value is absent."""
        if not isinstance(value, dict):
            return value
        fields = cls.model_fields
        return {
            key: _choice(item, fields[key].annotation) if key in fields else item
            for key, item in with_folded_keys(value, fields).items()
            if item is not None or key not in fields
        }


class ShortSection(Section):
    """One that may be written as a plain string, which is taken as its first field."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {next(iter(cls.model_fields)): value} if isinstance(value, str) else value

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> dict[str, Any]:
        schema: dict[str, Any] = handler(core_schema)
        handler.resolve_ref_schema(schema)["type"] = ["object", "string"]
        return schema


def with_folded_keys(given: dict[Any, Any], known: Container[str] | None = None) -> dict[Any, Any]:
    typed: dict[Any, Any] = {}
    for key in given:
        name = folded(key) if known is None or folded(key) in known else key
        if typed.setdefault(name, key) != key:
            raise ValueError(f"`{name}` is given twice, as `{typed[name]}` and `{key}`. Keep one.")
    return {name: given[key] for name, key in typed.items()}


def _choice(value: object, annotation: object) -> object:
    """The value as the field's `Literal` spells it, if the field has one."""
    for part in get_args(annotation) if isinstance(value, str) else ():
        if get_origin(annotation) is not Literal:
            value = _choice(value, part)
        elif folded(part) == folded(value):
            return part
    return value


def lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value
