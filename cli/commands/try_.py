import sys
from collections.abc import Iterator

import click

from dayfly.cli.options import clash, find_run, flags, json_option, storage_option
from dayfly.cli.terminal import printable, say


@click.command("try")
@click.argument("run")
@click.argument("prompt", required=False)
@click.option(
    "--max-tokens",
    type=click.IntRange(1),
    default=128,
    show_default=True,
    metavar="N",
    help="Cut an answer after this many tokens.",
)
@click.option("--system", metavar="TEXT", help="A system turn. Default: the one that the run's rows share.")
@click.option("--plain", is_flag=True, help="Continue PROMPT as text. The default for a run on plain text.")
@click.option(
    "--image",
    "images",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    multiple=True,
    help="Show this image before the prompt. Repeatable.",
)
@storage_option
@json_option
def try_(
    run: str,
    prompt: str | None,
    max_tokens: int,
    system: str | None,
    plain: bool,
    images: tuple[str, ...],
    storage: str | None,
) -> None:
    """Compare a recipe's tuned model with its base, on this computer.

    Both answer PROMPT, and always take the most likely token. Without PROMPT, each line of stdin is one. If
    there is none, the first row of the run's dataset is used. It needs the `trainer` extra.
    """
    import contextlib
    import signal

    from dayfly.cli.views import show
    from dayfly.cli.views.progress import Live
    from dayfly.stacks.commands.try_ import Options, comparison

    if plain and (system or images):
        raise clash("--plain", "--system" if system else "--image")
    record, answers = find_run(run, storage), []
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the fetched files are removed
    with contextlib.ExitStack() as stack:
        with contextlib.redirect_stdout(sys.stderr), Live() as live:  # stdout is for the answers
            models = stack.enter_context(comparison(record, Options(max_tokens, system, plain, images), live))
        for one in [prompt] if prompt is not None else _prompts():
            answers.append(found := models.answers(one))
            labels = ("tuned", "base") if one == prompt is not None else ("prompt", "tuned", "base")
            parts = [
                f"--- {label}{' (cut at --max-tokens)' if label in found['cut'] else ''}\n{found[label]}\n"
                for label in labels
                if found[label] is not None
            ]
            if not (flags.json or say(printable("\n".join(parts)))):
                break
    show.answer({"run_id": record.run_id, "answers": answers}, None)


def _prompts() -> Iterator[str | None]:
    """None stands for a prompt of the run's dataset."""
    is_terminal, has_any = sys.stdin.isatty(), False
    while True:
        if is_terminal:
            say("prompt (Ctrl-D ends): ", err=True, nl=False)
        if not (line := sys.stdin.readline()):
            break
        if line.strip():
            has_any = True
            yield line.rstrip("\r\n")
    if is_terminal:
        say("", err=True)
    elif not has_any:
        yield None
