from typing import TYPE_CHECKING

import click

from dayfly.cli.options import job_argument

if TYPE_CHECKING:
    from dayfly.spec.load import Job


@click.command()
@job_argument
def validate(job: "Job", stack: str | None, storage: str | None) -> None:
    """Check a job spec, with no engine or network."""
    from dayfly.cli.views import show
    from dayfly.record import workdir
    from dayfly.stacks.prepare import scripts
    from dayfly.stacks.prepare.inputs import chosen_storage
    from dayfly.stacks.prepare.plan import check_policy
    from dayfly.stacks.prepare.validate import validate_job

    validate_job(job)
    check_policy(job, storage)
    spec = job.spec.model_copy(update={"storage": chosen_storage(job, storage)})
    scripts.require_among(job, lambda: workdir.listed(spec))
    name = job.document.name if job.source else "The command"
    show.answer(spec.model_dump(mode="json"), f"{name} is a valid job.")
