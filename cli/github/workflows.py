"""The GitHub workflows that `dayfly init --ci github` writes: one for each file in templates/github."""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import jinja2

from dayfly.components import registry
from dayfly.errors import UsageError
from dayfly.spec.model import JobSpec
from dayfly.stacks import hooks

TEMPLATES = Path(__file__).parents[1] / "templates"
FOLDER = ".github/workflows"
_DELIMITERS = ("<%", "%>", "<<", ">>", "<#", "#>")  # Jinja's own would clash with GitHub's ${{ }}
_STORAGE_KEYS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    *("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", "DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY"),
)


def render(
    jobs: Mapping[str, JobSpec],
    providers: Iterable[str],
    action: str,
    submodule: bool = False,
    folder: str | None = None,
) -> dict[str, str]:
    """Returns each workflow by its path. All paths, also in `jobs` and `folder`, start at the repository."""
    for path in jobs:
        # GitHub reads ${{ }} even in quotes, and the action takes one path per line.
        if "${{" in path or not path.isprintable() or path != path.strip():
            raise UsageError(f"a workflow cannot name the file {path!r}", "Rename it.")
    specs = jobs.values()
    names = {*providers, *(name for spec in specs for name in spec.provider)}
    used = registry.NAMES if "any" in names else sorted(names)
    traits = [registry.provider(name).traits for name in used]
    logins = [*_STORAGE_KEYS, *(name for one in traits for name in one.secrets)]
    secrets = {name for spec in specs for name in (*spec.secrets, *spec.agent_variables)}
    environment = jinja2.Environment(
        *_DELIMITERS,
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = _quoted
    extras = [one.name for one in traits if one.extra_modules]
    if any(map(hooks.scripts, specs)):
        extras.append("hooks")
    values = {
        "action": action,
        "submodule": submodule,
        "jobs": list(jobs),
        "previewed": [*jobs, f"{folder}/"] if folder else list(jobs),
        "training_code": _training_code(jobs),
        "logins": logins,
        "secrets": sorted(secrets),
        "extras": extras,
    }
    return {
        f"{FOLDER}/{file.stem}": environment.get_template(f"github/{file.name}").render(values)
        for file in sorted(TEMPLATES.glob("github/*.j2"))
    }


def _training_code(jobs: Mapping[str, JobSpec]) -> list[str]:
    """GitHub path filters that match each job's file and workdir, without docs and workflows."""

    def literal(path: str) -> str:
        return re.sub(r"[][*?+!\\]", r"\\\g<0>", path)

    folders = set()
    for path, spec in jobs.items():
        folder = posixpath.normpath(posixpath.join(posixpath.dirname(path), spec.workdir))
        is_plain = folder.isprintable() and "${{" not in folder and folder == folder.strip()
        is_within = is_plain and not folder.startswith(("/", "~", "."))
        folders.add(f"{literal(folder)}/**" if is_within else "**")
    return [*sorted(folders), "!**.md", "!docs/**", "!.github/**", *map(literal, jobs)]


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z][\w/-]*[._][\w./-]*", text, re.ASCII)  # so neither `no` nor `1.0`
    return text if is_plain else json.dumps(text, ensure_ascii=False)
