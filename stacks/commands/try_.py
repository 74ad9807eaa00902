"""`try`: fetches a recipe's result and base, and asks them in a child process, which alone imports torch."""

import contextlib
import json
import os
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dayfly.errors import DayflyError, UsageError, install_hint
from dayfly.home import home
from dayfly.plan.receipt import current_receipt
from dayfly.record import artifacts, bundle, formats, inputs, revisions
from dayfly.record.formats import Input, Inputs
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.record.selection import Selection
from dayfly.spec import env_file
from dayfly.spec.model import JobSpec
from dayfly.stacks.reporter import Reporter

_SMALL_BYTES = 2**26  # any config or tokenizer
_MOST_DATASET_BYTES = 2**30  # it is read only for the form of its first rows


@dataclass(frozen=True)
class Options:
    max_tokens: int
    system: str | None
    plain: bool
    images: tuple[str, ...] = ()  # absolute paths


@dataclass(frozen=True)
class Comparison:
    """Talks to `dayfly.trainer.recipes.answers`, in lines of JSON."""

    child: "subprocess.Popen[bytes]"

    def answers(self, prompt: str | None) -> dict[str, Any]:
        return self.call("answers", prompt=prompt)

    def call(self, method: str, **arguments: object) -> dict[str, Any]:
        assert self.child.stdin and self.child.stdout
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            self.child.stdin.flush()
        if not (line := self.child.stdout.readline()):
            hint = "This computer may have too little free memory." if self.child.wait() < 0 else None
            raise DayflyError(f"the models' process ended with code {self.child.wait()}", hint)
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise DayflyError(*reply["error"])
        return reply


@contextlib.contextmanager
def comparison(record: RunRecord, options: Options, reporter: Reporter) -> Iterator[Comparison]:
    """The weights are fetched last, once the small files have shown that they fit in memory."""
    spec = revisions.latest(record).spec
    if not spec.recipe:
        hint = f"`try` is for a job with `recipe`. `dayfly fetch {record.run_id} DIR` gets this one's files."
        raise UsageError(f"the run `{record.run_id}` is not a recipe's", hint)
    if not all(map(find_spec, ("torch", "transformers", "peft", "PIL"))):
        raise UsageError("`try` needs torch, transformers, peft and pillow", install_hint("trainer"))
    home().mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="try-", dir=home()) as folder:  # /tmp may be held in memory
        files = _Files(record, spec, Path(folder), reporter)
        files.result("/adapter.zip", "/model/**", "!*.safetensors")
        _require_result(record, files.folder / "result", reporter)
        files.code()
        model, dataset = files.place(spec.recipe.model), files.place(spec.recipe.dataset)
        files.inputs(files.inputs_at(model, lambda size: size <= _SMALL_BYTES))
        with _child(files.folder) as models:
            recipe = spec.recipe.model_dump(mode="json") | {"model": model, "dataset": dataset}
            found = models.call("open", recipe=recipe, result=f"{folder}/result", images=options.images)
            for note in found["notes"]:
                reporter.note(note)
            files.inputs(files.inputs_at(model, lambda size: size > _SMALL_BYTES))
            if found["needs_model"]:
                files.result("/model/")
            files.rows(f"{folder}/inputs" if found["needs_images"] else dataset, dataset)
            reporter.busy(f"loading the models {found['where']}")
            form = {"max_tokens": options.max_tokens, "system": options.system, "plain": options.plain}
            for note in models.call("load", **form)["notes"]:
                reporter.note(note)
            yield models


def _require_result(record: RunRecord, folder: Path, reporter: Reporter) -> None:
    name, status = record.run_id, current_receipt(record, formats.now()).status
    if (folder / "adapter.zip").exists() or (folder / "model" / "config.json").exists():
        if status != "succeeded":
            reporter.note(f"the run is {status}, so its result may be from before the last step")
    elif status in formats.FINAL:
        hint = f"`dayfly logs {name}` says why, and `dayfly resume {name}` goes on from a checkpoint."
        raise DayflyError(f"the run `{name}` ended as {status}, without an adapter or a model", hint)
    else:
        raise DayflyError(
            f"the run is {status} and has no result yet", f"`dayfly watch {name}` waits for it."
        )


@contextlib.contextmanager
def _child(folder: Path) -> Iterator[Comparison]:
    # With -P, no file of the run is imported. In its own session, Ctrl-C gives it no traceback.
    command, pipe = [sys.executable, "-P", "-m", "dayfly.trainer.recipes.answers"], subprocess.PIPE
    env = os.environ | {"DAYFLY_INPUT_DIR": str(folder / "inputs")}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, cwd=folder / "work", env=env, start_new_session=True
    ) as child:
        try:
            yield Comparison(child)
        finally:
            child.kill()


@dataclass(frozen=True)
class _Files:
    """A run's files, laid out as its machine had them."""

    record: RunRecord
    spec: JobSpec
    folder: Path
    reporter: Reporter

    def result(self, *patterns: str) -> None:
        self.reporter.busy("fetching the result")
        artifacts.download(self.record, self.folder / "result", self.reporter.moved, only=Selection(patterns))

    def code(self) -> None:
        revisions.write_latest_code(self.record, archive := self.folder / "work.zip")
        bundle.unpack(archive, self.folder / "work")
        archive.unlink()

    def place(self, given: str) -> str:
        variables = {**self.spec.env, "DAYFLY_INPUT_DIR": str(self.folder / "inputs")}
        return string.Template(given).safe_substitute(variables)

    def inputs_at(self, place: str, takes: Callable[[int], bool] = lambda size: True) -> list[Input]:
        """The run's inputs, with only their files at or below that place."""
        found, listed = [], self.record.read(INPUTS, Inputs)
        for item in listed.inputs if listed else ():
            top, wanted = self.folder / "inputs" / ("" if item.single else item.name), os.path.normpath(place)
            below = (file for file in item.files if (top / file.path).is_relative_to(wanted))
            if files := tuple(file for file in below if takes(file.bytes)):
                found.append(item.model_copy(update={"files": files}))
        return found

    def rows(self, *places: str) -> None:
        """The first of those places that is small enough. If there is none, the child says so."""
        for items in map(self.inputs_at, places):
            if sum(one.size for one in items) <= _MOST_DATASET_BYTES:
                with contextlib.suppress(DayflyError):
                    self.inputs(items)
                return

    def inputs(self, items: list[Input]) -> None:
        for item in items:
            self.reporter.busy(f"fetching the input `{item.name}`")
            keys, paths = env_file.environment(), {file.path for file in item.files}
            inputs.fetch(self.record, item, self.folder / "inputs", self.reporter.moved, keys, paths)
