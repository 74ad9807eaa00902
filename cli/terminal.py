"""Printing, asking and waiting at the terminal. `--help` loads this, so it imports nothing heavy."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator

import click

from dayfly.errors import DayflyError, UsageError

FIRST_REMINDER_SECONDS, LATER_REMINDER_SECONDS = 1.5, 15


def say(text: str | bytes, err: bool = False, nl: bool = True) -> bool:
    """Returns False if the pipe is closed, which must not stop a teardown or change the exit code."""
    try:
        click.echo(text, err=err, nl=nl)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)
        return False
    return True


def say_error(error: Exception | str) -> None:
    say(f"error: {printable(str(error))}", err=True)


def error_document(error: DayflyError) -> dict[str, object]:
    return {"error": {"what": error.what, "where": error.where, "hint": error.hint}}


def printable(text: str) -> str:
    """Removes the escapes and control characters with which a job's text could control the terminal."""
    if text.isprintable():
        return text
    text = re.sub(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))", "", text)
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask for confirmation", "Add --yes.")
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise click.Abort


@contextlib.contextmanager
def waiting(what: str) -> Iterator[None]:
    """Tells a user at a terminal what a slow step is doing.

    It prints whole lines and no spinner, so that the step can print notes of its own.
    """
    done = threading.Event()

    def remind() -> None:
        seconds, text = FIRST_REMINDER_SECONDS, what
        while not done.wait(seconds):
            say(f"dayfly: {text}", err=True)
            seconds, text = LATER_REMINDER_SECONDS, f"still {what}"

    reminder = threading.Thread(target=remind, daemon=True)
    if is_terminal := sys.stderr.isatty():
        reminder.start()
    try:
        yield
    finally:
        done.set()
        if is_terminal:
            reminder.join()
