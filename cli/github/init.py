"""`dayfly init --ci github`: adds what is missing to a repository, and changes nothing that is there."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dayfly.cli import example_job
from dayfly.cli.github import action_ref, find_jobs, workflows
from dayfly.errors import UsageError
from dayfly.spec.load import as_written
from dayfly.spec.model import JobSpec

_NEXT = """\
Next: commit these files. Before the first run on a cloud, set in the repository's Actions settings:
  variable DAYFLY_STORAGE            s3://BUCKET/records
  variable PULUMI_BACKEND_URL        s3://BUCKET/state
  secret   PULUMI_CONFIG_PASSPHRASE  a long random text; keep a copy
and the cloud's login: DAYFLY_AWS_ROLE, DAYFLY_GCP_ACCOUNT, or the secrets that dayfly-run.yml names.
The AWS role or GCP account must trust the default branch's OIDC subject, which has one of two forms:
  repo:OWNER@ID/REPO@ID:ref:refs/heads/main  if the repository was made or renamed since 2026-07-15
  repo:OWNER/REPO:ref:refs/heads/main        if it is older, and has not opted in
To see how yours begins: gh api repos/OWNER/REPO/actions/oidc/customization/sub --jq .sub_claim_prefix
dayfly's docs/guide/ci.md has the details."""


def add_workflows(
    folder: Path, named: Sequence[str], providers: Sequence[str], action: str | None
) -> list[str]:
    """Returns the lines to print."""
    folder, lines = folder.resolve(), []
    root = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    jobs = {Path(name).resolve(): as_written(name).spec for name in named}
    if not jobs:
        jobs, invalid = find_jobs.jobs_in(folder)
        for path, error in invalid.items():
            lines.append(f"skipped, as it is not a valid job: {error.where or path}: {error.what}")
    files: dict[str, bytes] = {}
    if not jobs:
        example = _example_folder(folder)
        files = {_relative(root, example / name): text.encode() for name, text in example_job.files().items()}
        jobs = {example / "job.yaml": JobSpec.model_validate({"provider": "local", "run": "python train.py"})}
    paths = {_relative(root, path): spec for path, spec in jobs.items()}
    lines.append(f"Jobs: {', '.join(paths)}")

    action = action_ref.checked(action, root) if action else action_ref.installed_from()
    submodule = bool(action and action.startswith("./") and action.strip("./"))
    submodule = submodule and (root / str(action) / ".git").exists()
    searched = None if named else _relative(root, folder)
    rendered = workflows.render(paths, providers, action or action_ref.COPY, submodule, searched)
    files |= {name: text.encode() for name, text in rendered.items()}
    if action:
        lines.append(f"Action: {action}")
    elif os.path.lexists(root / action_ref.COPY):  # a second wheel beside the first would change it
        lines.append(f"Action: {action_ref.COPY}, as it is. To renew it, delete it and run this again.")
    elif not all(os.path.lexists(root / name) for name in rendered):
        files |= action_ref.copy()
        lines.append(f"Action: {action_ref.COPY}, a copy of this dayfly. --action names one on GitHub.")
    written = _add(root, files)
    lines += [f"In {root}:", *(f"  {'wrote' if name in written else 'kept '} {name}" for name in files)]
    lines.append(_NEXT if written else "Nothing was written. To renew a file, delete it and run this again.")
    return lines


def _example_folder(folder: Path) -> Path:
    is_empty = not folder.exists() or all(entry.name == ".git" for entry in folder.iterdir())
    example = folder if is_empty else folder / "first-job"
    if not is_empty and os.path.lexists(example):
        raise UsageError(f"there is no valid job in {folder}", "Name yours with --job.")
    return example


def _relative(root: Path, path: Path) -> str:
    if not path.is_relative_to(root):
        raise UsageError(f"{path} is outside the repository {root}", "A runner has only the repository.")
    return path.relative_to(root).as_posix()


def _add(root: Path, files: Mapping[str, bytes]) -> list[str]:
    """Writes all the missing files or, after a failure, none of them."""
    written = []
    try:
        for name, data in files.items():
            if not os.path.lexists(path := root / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    written.append(name)
                    file.write(data)
    except OSError as error:
        for name in written:
            (root / name).unlink()
        what = f"cannot write it: {error.strerror}"
        raise UsageError(what, "Nothing was written. Make that path writable.", error.filename) from None
    return written
