"""Removes what costs nothing but counts against a quota: firewall rules, service accounts, their grants."""

import contextlib

from dayfly.components.gcp import access, account, api
from dayfly.components.gcp.options import WITH_NODES
from dayfly.errors import ProviderError
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest

_FIREWALL_RULES = ("deny", "ssh")


def remove_of_machine(request: AttemptRequest) -> None:
    offer = request.offer
    if api.find("compute", api.instance_path(offer, request.name)):
        raise ProviderError("the VM is still there, and needs its firewall rules and its account")
    with contextlib.ExitStack() as steps:  # each runs, last first, even if another fails
        rules = (*_FIREWALL_RULES, "nodes") if offer.place["firewall"] == WITH_NODES else _FIREWALL_RULES
        for rule in rules if offer.place["firewall"] else ():
            path = f"projects/{offer.place['project']}/global/firewalls/{request.name}-{rule}"
            steps.callback(api.delete, "compute", path)
        if email := account.emails(offer, request.name).get(account.MACHINE):
            steps.callback(_remove_account, offer, email)


def remove_of_run(request: AttemptRequest) -> None:
    """The run's account goes with the last of its VMs."""
    email = account.emails(request.offer, request.name).get(account.RUN)
    if email and not _run_has_vm(request):
        _remove_account(request.offer, email)


def _remove_account(offer: Offer, email: str) -> None:
    with contextlib.ExitStack() as steps:
        steps.callback(account.delete, offer.place["project"], email)
        for bucket in access.granted_buckets(offer):
            steps.callback(access.revoke, bucket, email)


def _run_has_vm(request: AttemptRequest) -> bool:
    project, wanted = request.offer.place["project"], f'name eq "{account.run_name(request.name)}-.*"'
    # A list can be out of date.
    return any(
        api.find("compute", f"projects/{project}/zones/{zone}/instances/{vm['name']}")
        for zone, vm in api.in_all_zones(project, "instances", wanted)
    )
