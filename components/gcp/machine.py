"""The VM with its boot disk, startup script and firewall rules, and the run's service account."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pulumi
import pulumi_gcp as gcp
from pulumi import dynamic

from dayfly.cloud_init.render import Guest
from dayfly.cloud_init.wrap import cloud_config, systemd_script
from dayfly.components import tags
from dayfly.components.failures import Refused
from dayfly.components.gcp import access, account, api, disk, free_resources, instance, launch
from dayfly.components.gcp.options import DEFAULT_IMAGE, GcpOptions, host_image
from dayfly.components.machine import (
    FixedProvider,
    Machine,
    MachineArgs,
    for_recovery,
    guest_sh,
    plain_errors,
    record_at,
    record_if_any,
    refreshed,
    sending_error_code,
)
from dayfly.components.unknowns import MADE_UP
from dayfly.errors import DayflyError, UsageError
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest, attempt_name
from dayfly.record.run_record import CANCEL, END, attempt_key

# How long a finished machine tries to delete itself before it powers off. A new grant can take this long.
PATIENCE_SECONDS = 600


class GcpMachine(Machine):
    gets_address = True

    def __init__(self, args: MachineArgs[GcpOptions]) -> None:
        if not args.job.offline:
            with plain_errors():
                api.require_one_login()
        elif not args.offer.place:
            args = replace(args, offer=_with_made_up_place(args))
        super().__init__(args)
        if not args.offer.place:
            raise UsageError("Google Cloud could not be asked for zones", "`dayfly check gcp` says why.")
        self._project = args.offer.place["project"]
        self._google = provider(args.label, self._project, pulumi.ResourceOptions(parent=self))
        self._labels = args.tags.apply(instance.labels_of)
        self._shared_tags = [f"{attempt_name(args.name)}-nodes"] if args.nodes > 1 else []
        email, grants = self._identity()
        self.instance = self._instance(email, [*grants, *self._firewall(self._clean_up())])
        self.instance_id = self.instance.id.apply(lambda _: args.name)
        if args.offer.market != "flex-start":  # FlexStartInstanceProvider makes these grants itself
            grant: dict[str, Any] = {
                "project": self._project,
                "zone": args.offer.zone,
                "role": launch.ENDS_ITSELF,
                "member": pulumi.Output.concat("serviceAccount:", email),
            }
            name, label, after = args.name, args.label, self._child(self.instance)
            gcp.compute.InstanceIAMMember(f"{label}-ends-itself", instance_name=name, opts=after, **grant)
            if args.may_keep_volume:
                gcp.compute.DiskIamMember(f"{label}-keeps-its-disk", name=name, opts=after, **grant)
        self.register_outputs({"instance_id": self.instance_id})

    def _child(self, *after: pulumi.Resource) -> pulumi.ResourceOptions:
        # The inventory removes these, when the attempt or the run ends. The provider would fail on a VM
        # that has deleted itself.
        return pulumi.ResourceOptions(
            parent=self, providers=[self._google], depends_on=after, deleted_with=self
        )

    def _description(self, keys: Sequence[str] = tags.ALL) -> pulumi.Output[str]:
        """Accounts and firewall rules take no labels."""
        return self._labels.apply(lambda given: " ".join(f"{k}={given[k]}" for k in given if k in keys))

    def _identity(self) -> tuple[pulumi.Input[str], list[pulumi.Resource]]:
        args = self._args
        if args.job.options.service_account:
            return args.job.options.service_account, []
        emails = account.emails(args.offer, args.name)
        grants = access.grants(args.job, args.offer, args.record) if args.record else []
        if account.MACHINE in emails:
            return self._identity_of_earlier_release(grants)
        if args.first:  # that node has made it
            return emails[account.RUN], []
        props: dict[str, Any] = {
            **args.address,
            "attempt": args.request.apply(lambda request: request.model_dump_json()),
            "email": emails[account.RUN],
            "description": self._description((tags.INSTALLATION, tags.RUN)),
            "grants": [asdict(grant) | {"condition": grant.condition or ""} for grant in grants],
        }
        return emails[account.RUN], [self.dynamic_child(ServiceAccountProvider(), props, self._child())]

    def _identity_of_earlier_release(
        self, grants: list[access.Grant]
    ) -> tuple[pulumi.Input[str], list[pulumi.Resource]]:
        """For a run that it opened. If these were left out, `pulumi up` would delete them under a live VM."""
        name, label = self._args.name, self._args.label
        made = gcp.serviceaccount.Account(
            label, project=self._project, account_id=name, description=self._description(), opts=self._child()
        )
        return made.email, [
            gcp.storage.BucketIAMMember(
                f"{label}-{number}-{grant.title}",
                bucket=grant.bucket,
                role=grant.role,
                member=pulumi.Output.concat("serviceAccount:", made.email),
                condition={"title": grant.title, "expression": grant.condition} if grant.condition else None,
                opts=self._child(),
            )
            for number, grant in enumerate(grants)
        ]

    def _clean_up(self) -> list[pulumi.Resource]:
        """A project has a quota of firewall rules, and a run may be refused dozens of times."""
        args = self._args
        if args.first or args.name.endswith("-1"):
            return []
        props: dict[str, Any] = {
            **args.address,
            "before": args.request.apply(lambda request: request.attempt_id),
        }
        return [self.dynamic_child(CleanUpProvider(), props, self._child())]

    def _firewall(self, after: list[pulumi.Resource]) -> list[pulumi.Resource]:
        """The `default` network lets ssh and RDP in from anywhere. The lowest priority number wins."""
        name, options = self._args.name, self._args.job.options
        priority, everything = 1 if options.ssh_cidr or self._shared_tags else 0, [{"protocol": "all"}]
        rules: dict[str, Any] = {}
        rules["deny"] = {"priority": priority, "source_ranges": ["0.0.0.0/0"], "denies": everything}
        if options.ssh_cidr:
            ssh = [{"protocol": "tcp", "ports": ["22"]}]
            rules["ssh"] = {"priority": 0, "source_ranges": [options.ssh_cidr], "allows": ssh}
        if self._shared_tags:  # each node has its own rules, which go with it
            rules["nodes"] = {"priority": 0, "source_tags": self._shared_tags, "allows": everything}
        return [
            gcp.compute.Firewall(
                f"{self._args.label}-{kind}",
                project=self._project,
                name=f"{name}-{kind}",
                description=self._description(),
                network=self._args.offer.place["network"],
                direction="INGRESS",
                target_tags=[name],
                opts=self._child(*after),
                **rule,
            )
            for kind, rule in rules.items()
            if options.firewall
        ]

    def _instance(self, email: pulumi.Input[str], after: list[pulumi.Resource]) -> pulumi.CustomResource:
        args, offer = self._args, self._args.offer
        seconds = args.request.apply(instance.run_limit)
        given = instance.arguments(
            args.name,
            offer,
            args.job.options,
            image=host_image(args.job, offer),
            script=self._script(),
            labels=self._labels,
            seconds=seconds,
            account=email,
        )
        given["tags"] += self._shared_tags
        if offer.market != "flex-start":
            return gcp.compute.Instance(args.label, opts=self._child(*after), **given)
        queue = args.job.spec.limits.queue
        request = pulumi.Output.from_input(given).apply(
            lambda known: json.dumps(instance.flex_start_request(known, queue))
        )
        # It is a secret, as the script in it is one.
        props: dict[str, Any] = {"path": api.instance_path(offer, args.name), "request": request}
        return self.dynamic_child(FlexStartInstanceProvider(), props, self._child(*after))

    def _script(self) -> dict[str, pulumi.Output[str]]:
        args = self._args
        variables = {
            "gcp_instance": f"{api.root('compute')}/{api.instance_path(args.offer, args.name)}",
            "gcp_disk": f"{api.root('compute')}/{api.disk_path(args.offer, args.name)}",
            "gcp_device": instance.BOOT_DEVICE,
            "gcp_patience": str(PATIENCE_SECONDS),
        }
        guest = Guest(guest_sh(__package__), variables, {"kind": "identity"})
        with_keys = args.job.storage.scheme != "gs"
        if args.kept:
            guest = for_recovery(guest, f"google-{instance.KEPT_DEVICE}")
        # Ubuntu's image runs cloud-init. Of any other, only Google's guest agent is certain.
        if host_image(args.job, args.offer) == DEFAULT_IMAGE:
            return {"user-data": args.script(guest, cloud_config, with_keys=with_keys)}
        return {"startup-script": args.script(guest, systemd_script, with_keys=with_keys)}


def _with_made_up_place(args: MachineArgs[GcpOptions]) -> Offer:
    offer, options = args.offer, args.job.options
    project = options.project or MADE_UP
    network = MADE_UP if options.subnet else options.network or "default"
    place = {
        "project": project,
        "network": f"projects/{project}/global/networks/{network}",
        "buckets": "" if options.service_account else " ".join(access.buckets_of(args.job)),
        "own_account": options.service_account or "",
        account.SCOPE: account.RUN,
    }
    zone = offer.zone or f"{offer.region}-{MADE_UP}"
    return offer.model_copy(update={"zone": zone, "place": place | disk.of(offer).place})


def provider(name: str, project: str, opts: pulumi.ResourceOptions | None = None) -> gcp.Provider:
    services = {
        "compute": "compute",
        "storage": "storage",
        "iam": "iam",
        "iam_beta": "iam",
        "resource_manager": "cloudresourcemanager",
    }
    endpoints: dict[str, Any] = {
        f"{setting}_custom_endpoint": f"{api.root(service)}/"
        for setting, service in services.items()
        if api.endpoint()
    }
    return gcp.Provider(name, project=project, opts=opts, **endpoints)


class ServiceAccountProvider(FixedProvider):
    """Each attempt makes sure of the run's account and its grants, and the inventory removes them.

    pulumi-gcp's resources belong to one attempt, and give up on an account that is only seconds old.
    """

    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        record, request = record_if_any(props), AttemptRequest.model_validate_json(props["attempt"])
        offer, email = request.offer, props["email"]
        # The wait counts against the job's limit. A short job is better off with a new attempt.
        seconds = (
            api.PATIENCE_SECONDS if offer.queues else min(request.life_seconds / 20, api.PATIENCE_SECONDS)
        )

        def check() -> None:
            if record is None:
                return
            is_cancelled = request.recovers is None and record.has(CANCEL)
            if is_cancelled or record.has(attempt_key(request.attempt_id, END)):
                raise DayflyError(f"the run `{record.run_id}` was ended during this update", code="overtaken")

        grants = [access.Grant(**one) for one in props["grants"]]
        try:
            account.create(offer.place["project"], email, props["description"], seconds, check)
            for bucket in access.granted_buckets(offer):
                access.grant(bucket, email, [one for one in grants if one.bucket == bucket], seconds)
        except Refused as error:
            # For a request that queues, this code would mean that its wait is spent.
            if access.may_pass(error) and not offer.queues:
                error.code = "capacity_unavailable"
            raise
        return dynamic.CreateResult(email, {})


class CleanUpProvider(FixedProvider):
    """Removes what the run's previous attempt on GCP has left. If that fails, the teardown does it."""

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        with contextlib.suppress(DayflyError):
            earlier = record_at(props).requests()[: int(props["before"]) - 1]
            for request in [one for one in earlier if one.offer.provider == "gcp"][-1:]:
                for node in request.nodes:
                    free_resources.remove_of_machine(node)
        return dynamic.CreateResult(props["run_id"], {})


class FlexStartInstanceProvider(FixedProvider):
    @sending_error_code()
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        launch.flex_start(props["path"], json.loads(props["request"]))
        return dynamic.CreateResult(props["path"], {})

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        found = api.find("compute", id_)
        if found is None:
            return refreshed(id_, props, None)
        return refreshed(id_, props, "stopped" if found["status"] in api.STOPPED else "running")
