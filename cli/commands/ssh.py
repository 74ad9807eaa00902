import os

import click

from dayfly.cli.options import find_run, storage_option


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("run")
@click.argument("arguments", metavar="[-- SSH ARGUMENTS]", nargs=-1, type=click.UNPROCESSED)
@click.option("--node", type=click.IntRange(0), default=0, metavar="N", help="Which node, counted from 0.")
@storage_option
def ssh(run: str, arguments: tuple[str, ...], node: int, storage: str | None) -> None:
    """Log in to a run's machine. The job must have named an ssh key and an address range."""
    from dayfly.stacks.commands.ssh import ssh_command

    command = ssh_command(find_run(run, storage), arguments, node)
    os.execv(command[0], command)
