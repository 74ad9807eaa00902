import dataclasses
from pathlib import Path
from typing import cast

import click

from dayfly.cli.options import job_options, job_words, load_job, split_list, trial_option
from dayfly.cli.terminal import waiting
from dayfly.errors import UsageError


@click.command()
@click.argument("target", metavar="[PROVIDER or JOB]", required=False)
@job_words
@job_options
@trial_option
def check(
    target: str | None,
    words: tuple[str, ...],
    overrides: dict[str, object],
    stack: str | None,
    storage: str | None,
) -> int:
    """Check credentials, permissions, quota and storage. Launches nothing."""
    from dayfly.cli.views import show
    from dayfly.components import registry
    from dayfly.stacks.commands.check import check_accounts, check_job

    if words and target in registry.NAMES:
        target, overrides = None, {"provider": [target]} | overrides
    if words or (target and target not in registry.NAMES and (Path(target).suffix or Path(target).exists())):
        with waiting("checking the job"):
            findings = check_job(load_job(target, overrides, words), storage)
    elif overrides.keys() - {"provider"}:
        raise UsageError(
            "--gpu, --set, --hold and --trial change a job", "Name one, like `dayfly check job.yaml`."
        )
    else:
        names = split_list(target or "") + cast(list[str], overrides.get("provider", []))
        with waiting("checking the accounts"):
            findings = check_accounts(names, storage)
    rows = []
    for finding in findings:
        rows.append(({True: "ok", False: "FAIL", None: "?"}[finding.ok], finding.topic, finding.detail))
        if finding.remedy and not finding.ok:
            rows.append(("", "", f"-> {finding.remedy}"))
    show.answer([dataclasses.asdict(finding) for finding in findings], show.table(rows))
    return 2 if any(finding.ok is False for finding in findings) else 0
