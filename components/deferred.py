"""Lets a component plan with arguments that hold Pulumi Outputs, in a preview too.

`Output.apply` skips its callback while a value is unknown, which would hide the machine and its price.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

import pulumi
from pulumi.output import UNKNOWN, Unknown
from pulumi.runtime import mocks, settings

from dayfly.errors import DayflyError, UsageError
from dayfly.spec.document import require_scalar
from dayfly.spec.text import KeyPath

T = TypeVar("T")
_FORMATTED_OUTPUT = "Calling __str__ on an Output"  # what Pulumi puts in an f-string


def is_mocked() -> bool:
    """Whether this is a unit test under `set_mocks`, which has no store, credentials or network."""
    return isinstance(settings.get_monitor(), mocks.MockMonitor)


def unknown() -> pulumi.Output[Any]:
    return pulumi.Output(set(), _done(UNKNOWN), _done(False))


@overload
def later(work: Awaitable[pulumi.Output[T]]) -> pulumi.Output[T]: ...
@overload
def later(work: Awaitable[T]) -> pulumi.Output[T]: ...
def later(work: Awaitable[Any]) -> pulumi.Output[Any]:
    """The result of `work`, which may declare resources. Pulumi shows its errors without a traceback."""

    async def plainly() -> list[Any]:
        try:
            return [await work]
        except DayflyError as error:
            raise pulumi.RunError(str(error)) from None

    return pulumi.Output(set(), plainly(), _done(True)).apply(lambda result: result[0])


def detached(output: pulumi.Output[T]) -> pulumi.Output[T]:
    """Without its dependencies, so that their replacement does not first delete whatever uses it."""

    async def value() -> Any:
        return await output.future() if await output.is_known() else unknown()

    return later(value())


def copied(tree: Any) -> Any:
    """Arguments are read later, and a loop may change one dict for each of its components."""
    if isinstance(tree, Mapping):
        return {key: copied(item) for key, item in tree.items()}
    return list(map(copied, tree)) if isinstance(tree, list | tuple) else tree


def require_plain(tree: object, path: KeyPath = ()) -> None:
    """Refuses what is neither plain data nor an Output. As text, it would reach the job as nonsense."""
    where = ".".join(map(str, path)) or "job"
    if isinstance(tree, pulumi.Output):
        return
    if isinstance(tree, Mapping):
        for key, item in tree.items():
            if not isinstance(key, str | int) or _FORMATTED_OUTPUT in str(key):
                raise UsageError(f"{where}: a key must be plain text", "Only values take Outputs.")
            require_plain(item, (*path, key))
    elif isinstance(tree, list | tuple):
        for index, item in enumerate(tree):
            require_plain(item, (*path, index))
    elif isinstance(tree, str) and _FORMATTED_OUTPUT in tree:
        hint = "Build the text with `pulumi.Output.concat` or `pulumi.Output.format`."
        raise UsageError(f"{where}: an Output was put into a string, which loses its value", hint)
    elif not inspect.isawaitable(tree):
        require_scalar(tree, where)


@dataclass
class Resolver:
    """Waits for the Outputs in a tree, and remembers what it has learnt of them."""

    stand_in: Callable[[KeyPath], object]
    """What takes the place of an unknown value. It raises UsageError if the value must be known."""
    unknown: set[KeyPath] = field(default_factory=set)
    secret: set[KeyPath] = field(default_factory=set)
    resources: set[pulumi.Resource] = field(default_factory=set)

    async def resolve(self, tree: Any, path: KeyPath = (), is_output: bool = False) -> Any:
        if isinstance(tree, pulumi.Output) or inspect.isawaitable(tree):
            is_output = True
            output = pulumi.Output.from_input(tree)
            self.resources |= await output.resources()
            if await output.is_secret():
                self.secret.add(path)
            tree = await output.future(with_unknowns=True)
            # Of a dict with unknown values, the rest is known.
            if not (await output.is_known() or (tree and isinstance(tree, Mapping))):
                tree = UNKNOWN
        if isinstance(tree, Unknown):
            self.unknown.add(path)
            return self.stand_in(path)
        if isinstance(tree, Mapping):
            return {key: await self.resolve(item, (*path, key), is_output) for key, item in tree.items()}
        if isinstance(tree, list | tuple):
            return [await self.resolve(item, (*path, index), is_output) for index, item in enumerate(tree)]
        require_plain(tree, path)
        # The engine makes a float of every number.
        return int(tree) if is_output and isinstance(tree, float) and tree.is_integer() else tree


def _done(value: T) -> asyncio.Future[T]:
    future = asyncio.get_event_loop().create_future()
    future.set_result(value)
    return future
