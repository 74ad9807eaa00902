import importlib.util

import click

from dayfly.errors import UsageError, install_hint


@click.command("policy-pack")
def policy_pack() -> None:
    """Print the policy pack's folder. Pass it as `pulumi up --policy-pack DIR`."""
    from dayfly.stacks.policy_pack import FOLDER

    if importlib.util.find_spec("pulumi_policy") is None:
        raise UsageError("the policy pack needs the package pulumi_policy", install_hint("policy"))
    click.echo(FOLDER)
