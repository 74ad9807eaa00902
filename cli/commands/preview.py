import click

from dayfly.cli.github import step_outputs
from dayfly.cli.options import clash, flags, job_options, load_job, trial_option
from dayfly.cli.terminal import error_document, printable, say, say_error, waiting
from dayfly.errors import DayflyError, UsageError


@click.command()
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@click.option("--markdown", is_flag=True, help="Print a pull request comment, with the engine's resources.")
@click.option("--base", metavar="GIT_REF", help="With --markdown: show what changed since this commit.")
@click.option("--offline", is_flag=True, help="Price from the catalog: no credentials, network or engine.")
@job_options
@trial_option
def preview(
    jobs: tuple[str, ...],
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
    from dayfly.cli.github import find_jobs

    files, left_out = find_jobs.expand_folders(jobs)
    if not markdown:
        for file in left_out:
            say(printable(f"dayfly: skipped, as it is not a valid job: {file}"), err=True)
        return _print_previews(files, len(jobs) == 1 and files == list(jobs), overrides, storage, offline)
    from dayfly.cli.github import comment

    with waiting("pricing the jobs"):
        text, problems = comment.build(files, left_out, base, overrides, storage, offline)
    say(text.encode())  # GitHub reads UTF-8, whatever the runner's locale
    step_outputs.summary(text)
    return _exit_code(problems)


def _print_previews(
    jobs: list[str], is_single_file: bool, overrides: dict[str, object], storage: str | None, offline: bool
) -> int:
    from dayfly.cli.views import show
    from dayfly.cli.views.preview import preview_job

    documents: list[dict[str, object]] = []
    texts: list[str] = []
    problems: list[DayflyError] = []
    for file in dict.fromkeys(jobs):
        try:
            with waiting(f"pricing {printable(file)}"):
                document, text = preview_job(load_job(file, overrides), storage, offline)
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
