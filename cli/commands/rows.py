from typing import TYPE_CHECKING

import click

from dayfly.cli.options import flags, job_argument
from dayfly.cli.terminal import printable, say

if TYPE_CHECKING:
    from dayfly.spec.load import Job
    from dayfly.stacks.commands.rows import ShownRow


@click.command()
@click.option("--count", type=click.IntRange(1), default=10, show_default=True, help="How many rows to read.")
@job_argument
def rows(job: "Job", count: int, stack: str | None, storage: str | None) -> None:
    """Show a recipe's first rows as the model sees them, and what it learns."""
    from dayfly.cli.views import show
    from dayfly.stacks.commands.rows import first_rows

    shown = first_rows(job, count, _note)
    if flags.json:
        show.document([row.document for row in shown])
    else:
        say("\n\n".join(["The model learns what is between [[ and ]].", *map(_text, shown)]))


def _note(note: str) -> None:
    say(printable(f"dayfly: {note}"), err=True)


def _text(row: "ShownRow") -> str:
    parts = (
        click.style(f"[[{printable(text)}]]", fg="green") if is_learnt else printable(text)
        for text, is_learnt in row.parts
    )
    return click.style(printable(", ".join([row.where, *row.remarks])), bold=True) + "\n" + "".join(parts)
