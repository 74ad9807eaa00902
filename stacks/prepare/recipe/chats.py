"""Puts a recipe's rows through the model's chat template before launch. It needs no tokenizer."""

import contextlib
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from dayfly.data.chat_model import ChatModel, named_templates, processor_templates
from dayfly.data.transcripts import Writer
from dayfly.errors import RecordError, UsageError
from dayfly.spec.recipes import Recipe
from dayfly.stacks.prepare.recipe.datasets import DatasetFindings
from dayfly.stacks.prepare.recipe.hub import Hub, NoAnswerError, cached_file
from dayfly.stacks.prepare.recipe.model_support import ModelSource

_TEMPLATE_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
# A tokenizer's class may have these although its config does not. Which they are does not change the verdict.
_USUAL_TOKENS = {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "pad", "unk")}
_MOST_TURNS = 20_000  # that the template is run over, which takes about a second
_checked: dict[int, tuple[DatasetFindings, ChatModel, tuple[str, list[str]]]] = {}


def in_folder(folder: Path, may_grow: bool) -> ChatModel | None:
    def read(name: str) -> bytes | None:
        with contextlib.suppress(OSError):
            return (folder / name).read_bytes()
        return None

    return _model(read, is_whole=not may_grow)


def in_store(source: ModelSource) -> ChatModel | None:
    with contextlib.suppress(RecordError):  # the machine may be allowed what this computer is not
        return _model(source.read, is_whole=not source.may_grow) if source.read else None
    return None


def on_hub(recipe: Recipe, hub: Hub | None, files: Collection[str]) -> ChatModel | None:
    """From the hub's cache if the hub gives no answer. `files` are those that it lists."""
    name, revision = recipe.model, recipe.revision or "main"
    with contextlib.suppress(NoAnswerError, UsageError):
        if hub:
            return _model(lambda file: hub.model_file(name, revision, file) if file in files else None, True)
    return _model(lambda file: cached_file(name, revision, file), is_whole=False)


def check(kind: str, found: DatasetFindings, model: ChatModel | None) -> tuple[str, list[str]]:
    """Raises UsageError for a refused row. Returns the end of the dataset's line in the plan, and notes."""
    if not model:
        return "; the chat template is checked on the machine", []
    known = _checked.get(id(found.summary))  # one command asks several times; the summary is cached too
    if not (known and known[1] == model):
        known = _checked[id(found.summary)] = found, model, _check(kind, found, Writer(model))
    return known[2]


def _check(kind: str, found: DatasetFindings, writer: Writer) -> tuple[str, list[str]]:
    assert found.dataset
    turns, chats, text = 0, 0, ""
    for number, row in enumerate(found.dataset.read_for(kind)):
        if turns >= _MOST_TURNS:
            text = f"; the first {number:,} pass the chat template, and the machine checks the rest"
            break
        if kind == "grpo":
            writer.prompt(row)
        elif row.messages:
            writer.sides(row)
        chats += bool(row.messages)
        # Each answer is written twice, with the turns before it.
        turns += (len(row.messages) + 1) ** 2 // (1 if row.rejected else 2) + 1
    if not chats:
        return "", []
    if not writer.model.templates:
        text = "; the model has no chat template, so each turn gets a line of its own"
    return text or "; all pass the chat template", list(writer.notes)


def _model(read: Callable[[str], bytes | None], is_whole: bool) -> ChatModel | None:
    """None if the template is not known. Only if the files are `is_whole` does a lack of one say anything."""

    def parsed(name: str) -> dict[str, Any]:
        return dict(json.loads(read(name) or b"{}"))

    try:
        config = parsed("tokenizer_config.json")
        apart = {name: text.decode() for name, file in _TEMPLATE_FILES.items() if (text := read(file))}
        templates = processor_templates(parsed) or apart or named_templates(config.get("chat_template"))
    except (ValueError, TypeError, RecursionError):
        return None  # the machine says what is wrong with the file
    if not (templates or (is_whole and config)):
        return None
    given = config | (more if isinstance(more := config.get("extra_special_tokens"), dict) else {})
    tokens = {key: one.get("content") if isinstance(one, dict) else one for key, one in given.items()}
    named = {
        key: one for key, one in tokens.items() if key.endswith("_token") and isinstance(one, str) and one
    }
    variables = _USUAL_TOKENS | named
    return ChatModel(templates, variables, [variables["eos_token"]])
