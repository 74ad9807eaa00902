"""`$DAYFLY_NAME` and `${DAYFLY_NAME}` in `env` and `args`. Everything else in a value is text."""

import re
from collections.abc import Mapping

from dayfly.errors import suggest
from dayfly.spec.document import Document
from dayfly.spec.model import JobSpec

NAMES = tuple(
    f"DAYFLY_{name}"
    for name in (
        *("OUTPUT_DIR", "CHECKPOINT_DIR", "INPUT_DIR", "SCRATCH_DIR", "METRICS_FILE", "RUN_ID", "ATTEMPT"),
        *("GPU_COUNT", "HOURLY_USD", "NODE_RANK", "NUM_NODES", "NODE_ADDRS", "MASTER_ADDR", "MASTER_PORT"),
        *("TRIAL", "TRIAL_STEPS", "TRIAL_ROWS"),
    )
)
_REFERENCE = re.compile(
    r"(?P<escape>\$)?\$(?P<brace>\{)?(?P<name>DAYFLY_\w*)(?(brace)(?P<end>\})?)", re.ASCII
)


def expanded(text: str, values: Mapping[str, str]) -> str:
    """A variable that is not set, as outside a trial, is empty. `$$DAYFLY_NAME` gives `$DAYFLY_NAME`."""

    def value_of(found: re.Match[str]) -> str:
        if found["escape"]:
            return found[0][1:]
        return found[0] if _problem(found) else values.get(found["name"], "")

    return _REFERENCE.sub(value_of, text)


def check(spec: JobSpec, document: Document) -> None:
    """Left as text, a misspelt folder would be made in the workdir, and stored with all that it holds."""
    texts = {("env", name): text for name, text in spec.env.items()} | {("args",): " ".join(spec.args)}
    for path, text in texts.items():
        for found in _REFERENCE.finditer(text):
            if not found["escape"] and (problem := _problem(found)):
                what, hint = problem
                raise document.error(path, what, f"{hint} To keep it as text, write `${found[0]}`.")


def _problem(found: re.Match[str]) -> tuple[str, str] | None:
    name, in_run = found["name"], "Use it in `run`."
    if name == "DAYFLY_RESUMED":
        return f"`{name}` is not known yet when `env` and `args` are expanded", in_run
    if name not in NAMES:
        return f"`{name}` is not one of the job's variables", suggest(name, NAMES)
    if found["brace"] and not found["end"]:
        return f"only `${name}` and `${{{name}}}` are expanded here", in_run
    return None
