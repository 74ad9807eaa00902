import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dayfly.cli.github import step_outputs
from dayfly.cli.options import clash, flags, job_options, job_words, load_job, trial_option, with_args
from dayfly.cli.terminal import error_document, printable, say, say_error, waiting
from dayfly.errors import DayflyError, UsageError

if TYPE_CHECKING:
    from dayfly.spec.load import Job


@click.command()
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@job_words
@click.option(
    "--files", "lists_files", is_flag=True, help="List what is uploaded, and what is left out and why."
)
@click.option("--markdown", is_flag=True, help="Print a pull request comment, with the engine's resources.")
@click.option("--base", metavar="GIT_REF", help="With --markdown: show what changed since this commit.")
@click.option("--offline", is_flag=True, help="Price from the catalog: no credentials, network or engine.")
@job_options
@trial_option
def preview(
    jobs: tuple[str, ...],
    words: tuple[str, ...],
    lists_files: bool,
    markdown: bool,
    base: str | None,
    offline: bool,
    overrides: dict[str, object],
    stack: str | None,
    storage: str | None,
) -> int:
    """Show what runs would create and cost. Creates nothing. A folder stands for the jobs in it."""
    if base is not None and not markdown:
        raise UsageError("--base is for the pull request comment", "Add --markdown.")
    if markdown and flags.json:
        raise clash("--markdown", "--json")
    if markdown and lists_files:
        raise clash("--markdown", "--files")
    if markdown and not jobs:
        raise UsageError("--markdown needs a JOB", "Name a spec file, or a folder that has some.")
    from dayfly.cli.github import find_jobs

    if lists_files and not (jobs or words):
        from dayfly.cli.repository.init import spec_in

        jobs, words = ((name,), ()) if (name := spec_in(Path())) else ((), ("true",))
    files, left_out = find_jobs.expand_folders(jobs) if jobs else ([], [])
    if not markdown:
        for file in left_out:
            say(printable(f"dayfly: skipped, as it is not a valid job: {file}"), err=True)
        load = functools.partial(load_job, overrides=overrides, words=words)
        is_single = len(jobs) <= 1 and files == list(jobs)
        return _print_previews(files or [None], is_single, load, lists_files, storage, offline)
    from dayfly.cli.github import comment

    with waiting("pricing the jobs"):
        text, problems = comment.build(files, left_out, base, with_args(overrides, words), storage, offline)
    say(text.encode())  # GitHub reads UTF-8, whatever the runner's locale
    step_outputs.summary(text)
    return _exit_code(problems)


def _print_previews(
    jobs: Sequence[str | None],
    is_single_file: bool,
    load: "Callable[[str | None], Job]",
    lists_files: bool,
    storage: str | None,
    offline: bool,
) -> int:
    """The job None is the command after `--`."""
    from dayfly.cli.views import show
    from dayfly.cli.views.files import preview_files
    from dayfly.cli.views.preview import preview_job

    documents: list[dict[str, object]] = []
    texts: list[str] = []
    problems: list[DayflyError] = []
    for file in dict.fromkeys(jobs):
        try:
            with waiting(f"{'listing' if lists_files else 'pricing'} {printable(file or 'the job')}"):
                job = load(file)
                document, text = (
                    preview_files(job, storage) if lists_files else preview_job(job, storage, offline)
                )
        except DayflyError as error:
            if is_single_file:
                raise
            problems.append(error)
            say_error(error if error.where else f"{file}: {error}")
            document = error_document(error)
        else:
            texts.append(text)
        documents.append(document if is_single_file else {"file": file} | document)
    show.answer(documents[0] if is_single_file else documents, "\n\n".join(texts))
    step_outputs.report("dayfly preview", "\n\n".join([*texts, *map(str, problems)]))
    return _exit_code(problems)


def _exit_code(problems: list[DayflyError]) -> int:
    """An invalid job decides the exit code, whatever else went wrong."""
    codes = [problem.exit_code for problem in problems]
    return UsageError.exit_code if UsageError.exit_code in codes else max(codes, default=0)
