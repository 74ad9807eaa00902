"""One training job, one ephemeral Pulumi stack, one receipt. The Python API is in `dayfly.stacks`."""

# A job's own Python imports this file, so it needs only the standard library, as far back as 3.8.
from __future__ import annotations

from typing import Any, Callable, TypeVar, overload  # noqa: UP035

__all__ = ["training_job"]
_F = TypeVar("_F", bound=Callable[..., Any])


@overload
def training_job(function: _F, /) -> _F: ...
@overload
def training_job(**spec: Any) -> Callable[[_F], _F]: ...
def training_job(function: Any = None, /, **spec: Any) -> Any:
    """Marks the function that `dayfly run SCRIPT.py` calls on the machine.

    The arguments are the keys of a job spec. The launcher reads them from the script's text, so they must
    be literals. The function is returned as it is.
    """
    if function is not None and not callable(function):
        raise TypeError('training_job takes only keyword arguments, like gpu="H100"')
    return (lambda marked: marked) if function is None else function
