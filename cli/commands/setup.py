import click

from dayfly.cli.options import json_option, yes_option
from dayfly.cli.terminal import confirm, waiting


@click.command()
@click.argument("provider")
@click.option("--bucket", metavar="NAME", help="Default: dayfly- and a random suffix.")
@click.option("--region", metavar="REGION", help="Choose the region that your GPUs will be in.")
@click.option("--kms-key", metavar="KEY", help="A customer key that encrypts the bucket.")
@yes_option
@json_option
def setup(provider: str, bucket: str | None, region: str | None, kms_key: str | None, yes: bool) -> None:
    """Make a private bucket, and save it as the default storage."""
    from dayfly.cli.views import show
    from dayfly.cli.views.progress import Live
    from dayfly.stacks.commands.setup import Setup

    with waiting("logging in"):
        planned = Setup(provider, bucket, region, kms_key)
    place = planned.location
    confirm(f"Create {place.url} in {place.region}? What it stores is billed until you delete it.", yes)
    with Live() as live:
        planned.create(live)
    show.answer(place.model_dump(mode="json"), f"{place.url} is now the default storage.")
