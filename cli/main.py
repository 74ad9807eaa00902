"""The entry point: runs one command, and turns any error into a message and an exit code."""

import atexit
import gc
import io
import json
import sys
import traceback

import click

from dayfly.cli.click_errors import explained
from dayfly.cli.commands import Commands, Overview, completion  # noqa: F401 (it registers a completer)
from dayfly.cli.github import step_outputs
from dayfly.cli.options import Flags, debug_option, flags
from dayfly.cli.terminal import error_document, say, say_error
from dayfly.cli.words import split_at_dashes
from dayfly.errors import DayflyError


@click.group(
    cls=Overview,
    commands=Commands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="dayfly")
@debug_option
def dayfly() -> None:
    """Train on an ephemeral machine, tear it down, and keep the receipt."""


@step_outputs.step()
def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        # Imports create many objects and little garbage, yet collecting would take a quarter of the time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        arguments = sys.argv[1:]
    vars(flags).update(vars(Flags(json="--json" in split_at_dashes(arguments)[0])))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a non-ASCII name must print in an ASCII locale too
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = dayfly.main(arguments, "dayfly", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = error.exit_code
    except click.ClickException as error:
        known = explained(error)
        say_error(known)
        code = _report_failure(known, error.exit_code)
    except click.Abort:
        code = _report_failure(DayflyError("cancelled"), 130)
    except Exception as error:
        if flags.debug:
            traceback.print_exc()
        known = error if isinstance(error, DayflyError) else _unexpected(error)
        say_error(known)
        code = _report_failure(known, known.exit_code)
    sys.exit(code or 0)


def _unexpected(error: Exception) -> DayflyError:
    what = str(error) if isinstance(error, OSError) else repr(error)
    return DayflyError(what, "--debug shows the traceback. `dayfly ls` shows whether a run is still open.")


def _report_failure(error: DayflyError, code: int) -> int:
    step_outputs.report("dayfly: error", str(error))
    if flags.json:
        say(json.dumps(error_document(error)))
    return code
