from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
@click.option(
    "--pull-request",
    "number",
    type=click.IntRange(1),
    metavar="NUMBER",
    required=True,
    help="The pull request's number.",
)
@click.option("--author", metavar="LOGIN", help="For a GitHub App's token: its login, like `my-app[bot]`.")
def comment(file: Path, number: int, author: str | None) -> None:
    """Post a preview on a GitHub pull request, or edit the earlier one.

    FILE holds what `preview --markdown` printed; - is stdin. It needs GITHUB_TOKEN and GITHUB_REPOSITORY.
    """
    from dayfly.cli.github import api
    from dayfly.spec.encoding import decode

    with click.open_file(file, "rb") as source:
        body = decode(source.read(2**20), str(file))
    click.echo(api.post(body, number, author))
