"""An EC2 instance with its root volume, user data, security group and role."""

import pulumi
import pulumi_aws as aws

from dayfly.cloud_init.render import Guest
from dayfly.cloud_init.wrap import cloud_config
from dayfly.components.aws import access, api, offers, placement, plugin, volume
from dayfly.components.aws.options import KEPT_VOLUME, AwsOptions
from dayfly.components.machine import Machine, MachineArgs, for_recovery, guest_sh, plain_errors
from dayfly.components.unknowns import MADE_UP

# The provider retries "no capacity" like any server error, by default for about 50 minutes. 0 means unset.
LAUNCH_TRIES = 3
# How long a new machine tries to protect its volume. A new role takes a while to work.
PATIENCE_SECONDS = 300


class AwsMachine(Machine):
    firewall: aws.ec2.SecurityGroup
    instance: aws.ec2.Instance
    gets_address = True

    def __init__(self, args: MachineArgs[AwsOptions]) -> None:
        name, label, options, offer, tags = args.name, args.label, args.job.options, args.offer, args.tags
        with plain_errors():
            place = _made_up_place(options) if args.job.offline else placement.resolve(options, offer)
        super().__init__(args)
        own = pulumi.ResourceOptions(parent=self)
        # The cap also applies to throttling, so only the instance gets it.
        impatient = plugin.provider(f"{label}-launch", offer, own, max_retries=LAUNCH_TRIES)
        patient = plugin.provider(label, offer, own)
        # The inventory removes these once it has seen the instance gone. If a killed engine lost track of
        # the instance, Pulumi would take its role before it has saved, and then wait in vain for its group.
        child = pulumi.ResourceOptions(parent=self, provider=patient, deleted_with=self)

        policy = (
            access.role_policy(args.job, args.record, name, args.kept is not None) if args.record else None
        )
        self.profile = _identity(args, policy, child) if policy else None
        first = args.first if isinstance(args.first, AwsMachine) else None
        self.firewall = first.firewall if first else _firewall(args, place, child)
        self.key = None
        if options.ssh_public_key:
            self.key = aws.ec2.KeyPair(
                label, key_name=name, public_key=options.ssh_public_key, tags=tags, opts=child
            )

        zone = first.instance.availability_zone if first and not options.subnet else place.zone
        with_keys = not access.is_s3(args.job.storage)
        reservation: aws.ec2.InstanceCapacityReservationSpecificationArgsDict | None = None
        if options.reservation and not args.kept:
            reservation = {"capacity_reservation_target": {"capacity_reservation_id": options.reservation}}
        spot = offer.market == "spot"
        named = tags.apply(lambda known: {"Name": known["dayfly-run"]} | known)
        self.instance = aws.ec2.Instance(
            label,
            ami=place.image,
            instance_type=offer.instance_type,
            availability_zone=zone,
            subnet_id=options.subnet,
            # Naming a subnet is the only way to choose, and default subnets give an address.
            associate_public_ip_address=options.public_ip if options.subnet else None,
            vpc_security_group_ids=[self.firewall.id],
            iam_instance_profile=self.profile.name if self.profile else None,
            key_name=self.key.key_name if self.key else None,
            metadata_options={"http_tokens": "required", "http_endpoint": "enabled"},
            root_block_device=_volume(args),
            user_data=args.script(_guest(args, place), cloud_config, with_keys=with_keys),
            # Spot terminates anyway, and refuses the call that sets this once the instance runs.
            instance_initiated_shutdown_behavior=None if spot else "terminate",
            instance_market_options=_market(args, place),
            capacity_reservation_specification=reservation,
            tags=named,
            volume_tags=named,  # `root_block_device.tags` would come in a later call, which may never be made
            # An hour after its end EC2 forgets it and its tags, and may then refuse to terminate it.
            opts=pulumi.ResourceOptions(parent=self, provider=impatient, deleted_with=self),
        )
        if args.kept:  # attached in this way, a volume outlives the instance
            kept = offer.place[KEPT_VOLUME]
            aws.ec2.VolumeAttachment(
                label, instance_id=self.instance.id, volume_id=kept, device_name="/dev/sdf", opts=child
            )
        self.instance_id = self.instance.id
        self.register_outputs({"instance_id": self.instance_id})


def _made_up_place(options: AwsOptions) -> placement.Placement:
    vpc = f"vpc-{MADE_UP}" if options.subnet else None
    zone = MADE_UP if options.reservation and not options.subnet else None
    return placement.Placement(options.host_image or f"ami-{MADE_UP}", f"/dev/{MADE_UP}", vpc, zone)


def _guest(args: MachineArgs[AwsOptions], place: placement.Placement) -> Guest:
    variables = {
        "aws_region": args.offer.region,
        "aws_ec2_url": api.ec2_url(args.offer.region).rstrip("/"),
        "aws_root_device": place.root_device if args.may_keep_volume else "",
        "aws_patience": str(PATIENCE_SECONDS),
    }
    guest = Guest(guest_sh(__package__), variables, {"kind": "identity"})
    if not args.kept:
        return guest
    serial = args.offer.place[KEPT_VOLUME].replace("-", "")
    return for_recovery(guest, f"nvme-Amazon_Elastic_Block_Store_{serial}")


def _identity(
    args: MachineArgs[AwsOptions], document: str, opts: pulumi.ResourceOptions
) -> aws.iam.InstanceProfile:
    name, label = args.name, args.label
    role = aws.iam.Role(
        label,
        name=name,
        path=access.ROLE_PATH,
        assume_role_policy=access.TRUST,
        permissions_boundary=args.job.options.permissions_boundary,
        tags=args.tags,
        opts=opts,
    )
    policy = aws.iam.RolePolicy(label, name=name, role=role.name, policy=document, opts=opts)
    after = opts.merge(pulumi.ResourceOptions(depends_on=[policy]))
    return aws.iam.InstanceProfile(
        label, name=name, path=access.ROLE_PATH, role=role.name, tags=args.tags, opts=after
    )


def _volume(args: MachineArgs[AwsOptions]) -> "aws.ec2.InstanceRootBlockDeviceArgs":
    mibps = args.offer.disk_mibps
    return aws.ec2.InstanceRootBlockDeviceArgs(
        volume_size=args.offer.disk_gb,
        volume_type="gp3",
        throughput=mibps,
        iops=mibps and volume.iops_for(mibps),
        encrypted=True,
        kms_key_id=args.job.options.kms_key,
        delete_on_termination=True,
    )


def _firewall(
    args: MachineArgs[AwsOptions], place: placement.Placement, opts: pulumi.ResourceOptions
) -> aws.ec2.SecurityGroup:
    """One group for all nodes, which is how EC2 knows them for each other's."""
    ingress: list[aws.ec2.SecurityGroupIngressArgsDict] = []
    if cidr := args.job.options.ssh_cidr:
        ingress.append({"protocol": "tcp", "from_port": 22, "to_port": 22, "cidr_blocks": [cidr]})
    if args.nodes > 1:  # NCCL and gloo choose their ports
        ingress.append({"protocol": "-1", "from_port": 0, "to_port": 0, "self": True})
    return aws.ec2.SecurityGroup(
        args.label,
        name=args.name,
        description="A dayfly machine",
        vpc_id=place.vpc,
        ingress=ingress,
        # The provider removes AWS's own rule for outbound traffic.
        egress=[{"protocol": "-1", "from_port": 0, "to_port": 0, "cidr_blocks": ["0.0.0.0/0"]}],
        tags=args.tags,
        opts=opts,
    )


def _market(
    args: MachineArgs[AwsOptions], place: placement.Placement
) -> "aws.ec2.InstanceInstanceMarketOptionsArgs | None":
    if place.capacity_block:
        return aws.ec2.InstanceInstanceMarketOptionsArgs(market_type="capacity-block")
    if args.offer.market != "spot":
        return None
    request = aws.ec2.InstanceInstanceMarketOptionsSpotOptionsArgs(
        spot_instance_type="one-time",  # a persistent request would start the machine again
        instance_interruption_behavior="terminate",
        max_price=args.request.apply(offers.spot_bid),
    )
    return aws.ec2.InstanceInstanceMarketOptionsArgs(market_type="spot", spot_options=request)
