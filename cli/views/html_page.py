"""The flag --html, and writing its page."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dayfly.cli.terminal import printable, say, say_error
from dayfly.errors import DayflyError, UsageError

if TYPE_CHECKING:
    from dayfly.record.formats import Receipt
    from dayfly.record.run_record import RunRecord


def _checked(_context: click.Context, _option: click.Parameter, given: str | None) -> Path | None:
    """If the user forgets FILE, the page must not overwrite the next argument, such as a job file."""
    if given is None:
        return None
    path, hint = Path(given).expanduser(), "Name a file like report.html."
    if not given or given.startswith("-") or given.endswith("/") or path.is_dir():
        raise UsageError(f"--html takes a file, and `{given}` is not one", hint)
    if path.suffix.lower() not in (".html", ".htm") and path.is_file() and path.stat().st_size:
        raise UsageError("--html would replace a file that is not named .html", hint, given)
    return path


html_option = click.option("--html", metavar="FILE", callback=_checked, help="Also write a page with charts.")


def write_run_page(path: Path, record: "RunRecord", receipt: "Receipt") -> None:
    from dayfly.record import curves, formats, samples
    from dayfly.report.pages.run import page

    try:
        series = list(curves.read(record)), list(samples.read(record))
        write(path, page(receipt, *series, record.run.spec.limits.budget, formats.now()))
    except DayflyError as error:
        if not receipt.leftovers:
            raise
        say_error(error)  # do not raise: the receipt must still show what may be billing


def write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        what = f"cannot write the page: {error.strerror}"
        raise UsageError(what, "Give --html another path.", str(path)) from None
    say(f"dayfly: wrote {printable(str(path))}", err=True)
