"""What can be known of `grpo`'s rewards on the launcher. The user's file is read, never run."""

import ast
from collections.abc import Iterator
from pathlib import Path

from dayfly.data.summary import DatasetSummary
from dayfly.errors import UsageError, suggest
from dayfly.spec import decorator
from dayfly.spec.load import Job
from dayfly.spec.recipes import Grpo
from dayfly.spec.text import folded, nearest_file

_ALWAYS_GIVEN = ("prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra")
_SIGNATURE = "Write it like `def score(prompts, completions, **kwargs)`, and return a list of numbers."


def check(job: Job, recipe: Grpo, summary: DatasetSummary | None) -> None:
    """`summary` is None for a dataset that only the machine reads."""
    for number, reward in enumerate(recipe.rewards):
        if reward.exact_match and summary and summary.first_unanswered:
            hint = "Give it an `answer`, or name that column: `dataset_columns: {completion: NAME}`."
            raise UsageError("the row has no answer for `exact_match`", hint, summary.first_unanswered)
        if not reward.function:
            continue
        file, _, name = reward.function.rpartition(":")
        if (path := Path(job.spec.workdir, file)).is_file():
            _check_function(path, name, summary)
        elif not job.spec.setup:  # which may write it
            hint = nearest_file(path) or "The path starts in the workdir."
            raise job.document.error(("recipe", "rewards", number), f"{path} is not a file", hint)


def _check_function(path: Path, name: str, summary: DatasetSummary | None) -> None:
    bound = list(_bindings(decorator.tree_of(path)))
    found = [node for its_name, node in bound if its_name in (name, "*")]
    if not found:
        functions = [its_name for its_name, node in bound if isinstance(node, decorator.Function)]
        hint = suggest(name, functions) if functions else _SIGNATURE
        raise UsageError(f"no function `{name}` is at the top level of the file", hint, str(path))
    function, *others = found
    if others or not isinstance(function, decorator.Function) or function.decorator_list:
        return  # only running it would tell what it takes
    given, where = function.args, f"{path}:{function.lineno}"
    if given.posonlyargs:
        raise UsageError(f"`{name}` has a `/`, but is given its arguments by name", _SIGNATURE, where)
    needed = given.args[: len(given.args) - len(given.defaults)]
    needed += [one for one, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default]
    offered = (*_ALWAYS_GIVEN, *(summary.other_columns if summary else ()))
    for one in needed:
        if summary and folded(one.arg) not in offered:
            what = f"the reward `{name}` takes `{one.arg}`, which is not a column of the dataset"
            raise UsageError(what, suggest(one.arg, offered), where)


def _bindings(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    """The names that a module may have after it has run."""
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, decorator.Function | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.alias):
            yield node.asname or node.name, node
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node
        else:
            waiting += ast.iter_child_nodes(node)
