"""A Droplet behind a firewall, with the job's folders on a block volume, which can outlive it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from uuid import UUID

import pulumi
import pulumi_digitalocean as do

from dayfly.cloud_init.render import Guest
from dayfly.cloud_init.wrap import cloud_config
from dayfly.components.digitalocean import api, offers
from dayfly.components.digitalocean.inventory import keep_tag, saving_tag
from dayfly.components.digitalocean.options import KEPT_VOLUME, DigitalOceanOptions
from dayfly.components.machine import Machine, MachineArgs, guest_sh, key_that_nobody_holds, plain_errors

_ANYWHERE = ["0.0.0.0/0", "::/0"]


class DigitalOceanMachine(Machine):
    gets_address = True

    def __init__(self, args: MachineArgs[DigitalOceanOptions]) -> None:
        with plain_errors():
            variables = _for_guest(args)
        super().__init__(args)
        name, label, offer, options = args.name, args.label, args.offer, args.job.options
        # With retries, a create that answered 500 would be sent again, and make a second Droplet.
        provider = do.Provider(label, http_retry_max=0, opts=pulumi.ResourceOptions(parent=self))
        # The provider fails to delete what is already gone, such as a Droplet that ended its own bill. So it
        # deletes nothing: `Outcome` and `Run` do, through the inventory, which also finds what state lacks.
        child = pulumi.ResourceOptions(parent=self, provider=provider, deleted_with=self)
        tags = args.tags.apply(lambda tags: flat_tags(name, tags))
        self.tag = do.Tag(label, name=name, opts=child)
        self.firewall = do.Firewall(
            label,
            name=name,
            tags=[self.tag.name],
            inbound_rules=[{"protocol": "tcp", "port_range": "22", "source_addresses": [options.ssh_cidr]}]
            if options.ssh_cidr
            else None,
            outbound_rules=[
                {"protocol": "tcp", "port_range": "1-65535", "destination_addresses": _ANYWHERE},
                {"protocol": "udp", "port_range": "1-65535", "destination_addresses": _ANYWHERE},
                {"protocol": "icmp", "destination_addresses": _ANYWHERE},
            ],
            opts=child,
        )
        # GPU images need a registered key. The user's goes in the script, as a team can hold it only once.
        self.key = do.SshKey(label, name=name, public_key=key_that_nobody_holds(), opts=child)
        self.volume: do.Volume | None = None
        if "volume" in offer.rates:
            self.volume = do.Volume(
                label,
                name=name,
                region=offer.region,
                size=offer.disk_gb,
                initial_filesystem_type="ext4",
                tags=tags,
                # As late as possible: it bills, and only its Droplet can delete it with no launcher alive.
                opts=child.merge(pulumi.ResourceOptions(depends_on=[self.firewall, self.key])),
            )

        def script(volume_id: str) -> pulumi.Output[str]:
            guest = Guest(guest_sh(__package__), variables | {"do_volume": volume_id})
            if args.kept:
                guest = replace(guest, root=f"{guest.root}-helper")
            return args.script(guest, cloud_config, with_keys=True)

        user_data = script(str(UUID(int=0)) if self.volume else "")  # so that a preview checks its size
        if self.volume:
            user_data = pulumi.Output.all(self.volume.id, user_data).apply(lambda known: script(known[0]))
        attached = self.volume.id if self.volume else offer.place.get(KEPT_VOLUME)
        # Bound by tag and made first, the firewall is closed before the Droplet has an address.
        last = pulumi.ResourceOptions(
            depends_on=[self.firewall], custom_timeouts=pulumi.CustomTimeouts(create="15m")
        )
        self.droplet = do.Droplet(
            label,
            name=name,
            region=offer.region,
            size=offer.instance_type,
            image=offers.host_image(options, offer),
            user_data=user_data,
            ssh_keys=[self.key.id],
            volume_ids=None if attached is None else [attached],
            vpc_uuid=str(options.vpc) if options.vpc else None,
            tags=tags,
            opts=child.merge(last),
        )
        self.instance_id = self.droplet.id
        self.register_outputs({"instance_id": self.instance_id})


def flat_tags(name: str, tags: Mapping[str, str]) -> list[str]:
    """A tag is one word, and outlives its resources. Ours start with `name`, so teardown can find them."""
    words = [
        f"{name}:{key.removeprefix('dayfly-')}:{value}" if key.startswith("dayfly-") else f"{key}:{value}"
        for key, value in tags.items()
        if key != "dayfly-machine"
    ]
    plain = (re.sub(r"[^A-Za-z0-9_:-]", "_", word)[:255] for word in (name, *words))
    return list({tag.lower(): tag for tag in plain}.values())  # DigitalOcean ignores their case


def _for_guest(args: MachineArgs[DigitalOceanOptions]) -> dict[str, str]:
    """Read at each launch, since a later attempt may start from another computer."""
    token = api.machine_token() if args.offer.ends_itself and not args.job.offline else ""
    if token is None:
        raise api.machine_token_missing()
    return {
        "do_api_url": api.api_url(),
        "do_token": token,
        "do_name": args.name,
        "do_keep_tag": keep_tag(args.name),
        "do_saving_tag": saving_tag(args.name),
        "do_kept": args.kept.name if args.kept else "",
        "do_kept_root": Guest.root,  # where the job had it, so that its absolute links hold
        "do_ssh_key": args.job.options.ssh_public_key or "",
    }
