import click

from dayfly.cli.options import find_run, storage_option
from dayfly.cli.terminal import say, say_error
from dayfly.cli.words import after_dashes
from dayfly.errors import DayflyError, UsageError

_HINT = "The command goes after `--`, like `dayfly exec RUN -- nvidia-smi`."
_NO_EXIT_CODE = 255  # as ssh has it


@click.command()
@click.argument("run")
@after_dashes("-- COMMAND", _HINT)
@click.option("--node", type=click.IntRange(0), default=0, metavar="N", help="Which node, counted from 0.")
@storage_option
def exec(run: str, words: tuple[str, ...], node: int, storage: str | None) -> int:
    """Run a command in the job's environment and folder, on a running or held machine.

    It passes on the command's output and exit code, and exits with 255 if the command did not get to its end.
    One quoted word, like 'ls | wc', is bash. The command has no input and no terminal. Ctrl-C ends it.
    """
    import contextlib
    import signal

    from dayfly.cli.views import show
    from dayfly.record.mailbox import Exec
    from dayfly.stacks.commands.requests import live_attempt, replies
    from dayfly.stacks.engine.run_key import key_of

    if not words:
        raise UsageError("there is no command", _HINT)
    command = ("bash", "-c", *words) if len(words) == 1 else words
    record, notes = find_run(run, storage), show.Notes()
    attempt = live_attempt(record, f"`dayfly fetch {record.run_id} DIR` gets its files.").request
    if node >= attempt.offer.nodes:
        raise UsageError(f"the run has no node {node}", f"The last is {attempt.offer.nodes - 1}.", "--node")
    answers = replies(record, attempt, key_of(record, notes), Exec(argv=command, node=node), notes)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too ends the command at once
    try:
        with contextlib.closing(answers):
            for reply in answers:
                if not (say(reply.stdout, nl=False) and say(reply.stderr, err=True, nl=False)):
                    return 141  # as a program that writes to a closed pipe
    except DayflyError as error:
        say_error(error)
        return _NO_EXIT_CODE
    return reply.code or 0
