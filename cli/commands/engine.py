from pathlib import Path

import click

from dayfly.cli.options import PATH


@click.command()
@click.option("--link", metavar="DIR", type=PATH, help="Also link to it from this folder.")
def engine(link: Path | None) -> None:
    """Print the Pulumi engine's path, installing it if there is none."""
    from dayfly.cli.views import show
    from dayfly.stacks.engine import install

    binary = install.ensure(show.Notes())
    if link:
        install.link(binary, link)
    click.echo(binary)
