"""A machine on the user's host, as three dynamic resources."""

from typing import Any

import pulumi
from pulumi import dynamic

from dayfly.cloud_init.render import Guest
from dayfly.components.machine import FixedProvider, Machine, MachineArgs, host_guest_sh, refreshed
from dayfly.components.ssh.api import Answer, Host
from dayfly.components.ssh.inventory import OwnerFile, ask_about, instance_id, root_of, status_on
from dayfly.components.ssh.options import HostOptions


class SshMachine(Machine):
    def __init__(self, args: MachineArgs[HostOptions]) -> None:
        super().__init__(args)
        host = Host(args.job.options) if args.job.offline else Host.at(args.offer.place)
        kept = args.kept.name if args.kept else ""
        variables = {"kept": kept and root_of(host, kept)}
        guest = Guest(host_guest_sh(__package__), variables, root=root_of(host, args.name))
        self.address = host.options.host
        where = {"place": host.place, "name": args.name}

        def owner_file(known: list[Any]) -> str:
            tags, request = known
            return OwnerFile(tags=tags, deadline=request.deadline, rates=args.offer.rates).model_dump_json()

        props = {**where, "marks": pulumi.Output.all(args.tags, args.request).apply(owner_file), "kept": kept}
        self.volume = self.dynamic_child(OsVolumeProvider(), props)
        props = {**where, "script": args.script(guest, with_keys=True)}
        self.script = self.dynamic_child(StartupScriptProvider(), props, _after(self.volume))
        self.instance = self.dynamic_child(InstanceProvider(), where, _after(self.script))
        self.instance_id = self.instance.id
        self.register_outputs({"instance_id": self.instance_id})


class OsVolumeProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        _ask(props, "make_folder", marks=props["marks"], kept=props["kept"])
        return _created(root_of(Host.at(props["place"]), props["name"]), props)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        _ask(_props, "remove_unless_saving", discard="")


class StartupScriptProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        _ask(props, "write_script", script=props["script"])
        return _created(props["name"], props)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        _ask(_props, "remove_script")


class InstanceProvider(FixedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        host = Host.at(props["place"])
        return _created(instance_id(host, host.ask("start", name=props["name"])["pid"]), props)

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        """The volume's delete also stops any process that has outlived the bootstrap."""
        observed = status_on(Host.at(props["place"]), props["name"])
        if observed is None or (observed.state == "stopped" and not observed.untagged):
            return refreshed(id_, props, None)
        return refreshed(id_, props, observed.state)

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        _ask(_props, "stop")


def _after(resource: pulumi.Resource) -> pulumi.ResourceOptions:
    return pulumi.ResourceOptions(depends_on=[resource])


def _ask(props: dict[str, Any], function: str, **variables: str) -> Answer:
    return ask_about(Host.at(props["place"]), props["name"], function, **variables)


def _created(found: str, props: dict[str, Any]) -> dynamic.CreateResult:
    return dynamic.CreateResult(found, {"place": props["place"], "name": props["name"]})
