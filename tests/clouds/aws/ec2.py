"""What EC2 does and moto does not: refusals, guests, state reasons and the bill."""

import base64
import functools
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from xml.etree import ElementTree

from moto.ec2 import ec2_backends
from moto.ec2.models.amis import Ami
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.models.instances import StateReason

from tests.clouds.aws import prices
from tests.clouds.aws.imds import Imds
from tests.clouds.aws.wire import Refusal
from tests.clouds.kit.server import Response

USER_DATA_BYTES = 16384
REMEMBERED_SECONDS = 3600
GPU_IMAGE, GPU_IMAGE_GIB = "ami-0d1a0000000000001", 75
LINUX_IMAGE = "ami-0d1a0000000000002"
STANDARD_VCPUS = 5  # a new account's quota for types without a GPU
QUOTA_CODES = {
    ("g", False): "L-DB2E81BA",
    ("p", False): "L-417A185B",
    ("g", True): "L-3819A6DF",
    ("p", True): "L-7212CCBC",
}
BY_USER, BY_GUEST = "Client.UserInitiatedShutdown", "Client.InstanceInitiatedShutdown"
BY_SPOT = "Server.SpotInstanceTermination"


class Image(Ami):
    gib = 8

    @property
    def block_device_mappings(self):
        disk = {"SnapshotId": self.ebs_snapshot.id, "VolumeSize": self.gib, "DeleteOnTermination": True}
        return [{"DeviceName": self.root_device_name, "Ebs": disk | {"VolumeType": "gp3"}}]


@dataclass
class Vm:
    instance: object  # moto's
    user_data: bytes
    imds: Imds
    volume: str  # the one that it was born with
    guest: object = None
    lingers: int = 0
    terminated_at: float = 0

    @property
    def id(self):
        return self.instance.id

    @property
    def state(self):
        return self.instance.state

    @property
    def groups(self):
        return [group for nic in self.instance.nics.values() for group in nic.group_set]

    @property
    def spot(self):
        return self.instance.lifecycle == "spot"


class Ec2:
    """A method named after an API action takes that action over; `forward` passes it on to moto."""

    def __init__(self, aws):
        self.aws, self.meter = aws, aws.meter
        self.vms, self.regions, self.tokens = [], {}, {}

    def backend(self, region):
        if region not in self.regions:
            self.regions[region] = ec2_backends[self.aws.account][region]
            self.add_image(region, GPU_IMAGE, GPU_IMAGE_GIB)
            self.add_image(region, LINUX_IMAGE, 8)
        return self.regions[region]

    def add_image(self, region, id, gib):
        backend = self.backend(region)
        backend.amis[id] = Image(backend, id, name=id, architecture="x86_64", root_device_type="ebs")
        backend.amis[id].gib = gib

    def answer(self, call, forward):
        self.backend(call.region)
        for vm in self.vms:
            if vm.state == "shutting-down":
                self._linger(vm)
        response = getattr(self, call.action, lambda call, forward: forward())(call, forward)
        self._bill_volumes()
        return response

    def RunInstances(self, call, forward):
        if earlier := self.tokens.get(call.params.get("ClientToken")):
            return earlier
        user_data = base64.b64decode(call.params.get("UserData", ""))
        self._validate(call, user_data)
        if call.params.get("DryRun") != "true":
            self._allocate(call)
        response = forward()
        if response.status == 200:
            id = ElementTree.fromstring(response.body).find(".//{*}instanceId").text
            self._start(self.backend(call.region).get_instance(id), user_data, call)
            if token := call.params.get("ClientToken"):
                self.tokens[token] = response
        return response

    def ModifyInstanceAttribute(self, call, forward):
        behaviour = call.params.get("InstanceInitiatedShutdownBehavior.Value")
        if call.params.get("BlockDeviceMapping.1.DeviceName"):
            self._require_there(self.vm(call.params["InstanceId"]))
        if not behaviour:
            return forward()
        vm = self.vm(call.params["InstanceId"])
        if vm.spot:
            raise Refusal(
                "UnsupportedOperation",
                "Modifying 'instanceInitiatedShutdownBehavior' is not supported for spot instances.",
            )
        vm.instance.instance_initiated_shutdown_behavior = behaviour
        return _xml(call, "<return>true</return>")

    def DescribeInstanceAttribute(self, call, forward):
        if call.params["Attribute"] != "blockDeviceMapping":
            return forward()
        items = "".join(
            f"\n <item>\n  <deviceName>{device}</deviceName>\n  <ebs><volumeId>{disk.volume_id}</volumeId>"
            f"<deleteOnTermination>{str(disk.delete_on_termination).lower()}</deleteOnTermination>"
            "</ebs></item>"
            for device, disk in self.vm(call.params["InstanceId"]).instance.block_device_mapping.items()
        )
        return _xml(call, f"<blockDeviceMapping>{items}</blockDeviceMapping>")

    def DescribeVolumes(self, call, forward):
        """moto does not say whether an attached volume is deleted on termination."""
        response = forward()
        if response.status != 200:
            return response
        answer = ElementTree.fromstring(response.body)
        for attachment in answer.iterfind(".//{*}attachmentSet/{*}item"):
            disks = self.vm(attachment.findtext("{*}instanceId")).instance.block_device_mapping
            dies = disks[attachment.findtext("{*}device")].delete_on_termination
            ElementTree.SubElement(attachment, "deleteOnTermination").text = str(dies).lower()
        return Response(200, ElementTree.tostring(answer), {"Content-Type": "text/xml"})

    def AttachVolume(self, call, forward):
        vm = self.vm(call.params["InstanceId"])
        volume = self.backend(call.region).get_volume(call.params["VolumeId"])
        self._require_there(vm)
        if volume.attachment:
            raise Refusal("VolumeInUse", f"{volume.id} is already attached to an instance")
        if volume.availability_zone != vm.instance.availability_zone:
            raise Refusal("InvalidVolume.ZoneMismatch", f"The volume '{volume.id}' is in another zone")
        born = next(other for other in self.vms if other.volume == volume.id)
        self.aws.on_attach(born.guest, f"nvme-Amazon_Elastic_Block_Store_{volume.id.replace('-', '')}")
        return forward()

    def TerminateInstances(self, call, forward):
        vms = [vm for vm in self.vms if vm.id in call.values("InstanceId.N") and vm.state != "forgotten"]
        if not vms or any(vm.instance.disable_api_termination for vm in vms):
            return forward()
        for vm in vms:
            self.terminate(vm, BY_USER)
        items = "".join(f"<item><instanceId>{vm.id}</instanceId></item>" for vm in vms)
        return _xml(call, f"<instancesSet>{items}</instancesSet>")

    def GetConsoleOutput(self, call, forward):
        output = self.vm(call.params["InstanceId"]).guest.console().encode()[-65536:]
        return _xml(call, f"<output>{base64.b64encode(output).decode()}</output>")

    def DeleteKeyPair(self, call, forward):
        keys = self.backend(call.region).key_pairs
        for name in [name for name, key in keys.items() if key.id == call.params["KeyPairId"]]:
            del keys[name]
        return _xml(call, "<return>true</return>")

    def DeleteSecurityGroup(self, call, forward):
        id = call.params["GroupId"]
        for vm in self.vms:
            if id in [group.id for group in vm.groups] and vm.state not in ("terminated", "forgotten"):
                raise Refusal("DependencyViolation", f"resource {id} has a dependent object")
        return forward()

    def DescribeCapacityReservations(self, call, forward):
        id = self._reservation(call.params["CapacityReservationId.1"])
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in self.aws.reservations[id].items())
        return _xml(call, f"<capacityReservationSet><item>{fields}</item></capacityReservationSet>")

    def vm(self, id):
        return next(vm for vm in self.vms if vm.id == id)

    def terminate(self, vm, code):
        if vm.state in ("running", "stopped"):
            vm.lingers = self.aws.shutdown_requests
            self._halt(vm, code, "shutting-down", 32)
            self._linger(vm)

    def forget(self, vm):
        """About an hour after its end, EC2 no longer knows an instance."""
        assert vm.state == "terminated"
        reservations = vm.instance.ec2_backend.reservations
        del reservations[next(id for id, r in reservations.items() if vm.instance in r.instances)]
        vm.instance.instance_state.name = "forgotten"

    def tags_of(self, region, id):
        """What IAM sees: nothing of a resource that is gone, so that a right that needs a tag is refused."""
        backend = self.backend(region)
        there = {
            *(vm.id for vm in self.vms if vm.state != "forgotten"),
            *backend.volumes,
            *(key.id for key in backend.key_pairs.values()),
            *(id for groups in backend.groups.values() for id in groups),
        }
        return backend.tags.get(id, {}) if id in there else {}

    def age(self):
        for vm in self.vms:
            if vm.state == "terminated" and self.aws.clock() > vm.terminated_at + REMEMBERED_SECONDS:
                self.forget(vm)

    def _require_there(self, vm):
        if vm.state not in ("running", "stopped"):
            raise Refusal("IncorrectInstanceState", f"The instance '{vm.id}' is not in a valid state")

    def _validate(self, call, user_data):
        get, backend = call.params.get, self.backend(call.region)
        if len(user_data) > USER_DATA_BYTES:
            raise Refusal("InvalidParameterValue", f"User data is limited to {USER_DATA_BYTES} bytes")
        if not (image := backend.amis.get(get("ImageId"))):
            raise Refusal("InvalidAMIID.NotFound", f"The image id '[{get('ImageId')}]' does not exist")
        if (gib := int(get("BlockDeviceMapping.1.Ebs.VolumeSize", image.gib))) < image.gib:
            raise Refusal(
                "InvalidBlockDeviceMapping",
                f"Volume of size {gib}GB is smaller than snapshot '{image.ebs_snapshot.id}', "
                f"expect size >= {image.gib}GB",
            )
        mibps, iops = _performance(call)
        if not (125 <= mibps <= min(2000, iops / 4) and 3000 <= iops <= max(3000, min(80000, 500 * gib))):
            raise Refusal("InvalidParameterValue", f"A gp3 volume cannot have {mibps} MiB/s and {iops} IOPS")
        if len(keys := call.values("TagSpecification.1.Tag.N.Key")) > 50:
            raise Refusal("TagLimitExceeded", f"{len(keys)} tags are too many")
        subnet = get("SubnetId") or get("NetworkInterface.1.SubnetId")
        if not subnet and not any(vpc.is_default for vpc in backend.vpcs.values()):
            raise Refusal("VPCIdNotSpecified", "No default VPC for this user")
        if id := get("CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"):
            reservation = self.aws.reservations[self._reservation(id)]
            zone = backend.get_subnet(subnet).availability_zone if subnet else None
            block = get("InstanceMarketOptions.MarketType") == "capacity-block"
            if (get("InstanceType"), zone or get("Placement.AvailabilityZone"), block) != (
                reservation["instanceType"],
                reservation["availabilityZone"],
                reservation["reservationType"] == "capacity-block",
            ):
                raise Refusal("InvalidParameterValue", "The attributes do not match the Capacity Reservation")

    def _reservation(self, id):
        if id not in self.aws.reservations:
            raise Refusal("InvalidCapacityReservationId.NotFound", f"The reservation '{id}' was not found")
        return id

    def _allocate(self, call):
        type, spot = (
            call.params["InstanceType"],
            call.params.get("InstanceMarketOptions.MarketType") == "spot",
        )
        limit = STANDARD_VCPUS if type[0] == "t" else self.aws.quotas[QUOTA_CODES[type[0], spot]]
        rivals = [
            vm.instance.instance_type
            for vm in self.vms
            if (vm.state, vm.spot, vm.instance.region_name) == ("running", spot, call.region)
        ]
        if sum(_vcpus(other) for other in [type, *rivals] if other[0] == type[0]) > limit:
            if spot:
                raise Refusal("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
            raise Refusal(
                "VcpuLimitExceeded",
                f"You have requested more vCPU capacity than your current vCPU limit of {limit} allows",
            )
        if self.aws.sold_out(call.region, type, spot):
            raise Refusal(
                "InsufficientInstanceCapacity", f"We currently do not have sufficient {type} capacity", 500
            )
        if not spot:
            return
        price = self.aws.market.spot_now(self._zone(call), type)
        if (bid := Decimal(call.params.get("InstanceMarketOptions.SpotOptions.MaxPrice", price))) < price:
            raise Refusal(
                "SpotMaxPriceTooLow",
                f"Your Spot request price of {bid} is lower than the minimum required Spot request "
                f"fulfillment price of {price}.",
            )

    def _zone(self, call):
        """moto takes a region's first zone if the request names none."""
        if subnet := call.params.get("SubnetId") or call.params.get("NetworkInterface.1.SubnetId"):
            return self.backend(call.region).get_subnet(subnet).availability_zone
        return call.params.get("Placement.AvailabilityZone") or f"{call.region}a"

    def _start(self, instance, user_data, call):
        if call.params.get("InstanceMarketOptions.MarketType") != "spot":
            instance.lifecycle = call.params.get("InstanceMarketOptions.MarketType")
        role = self.aws.role_of(call.params.get("IamInstanceProfile.Name"))
        facts = {
            "instance-id": instance.id,
            "instance-life-cycle": instance.lifecycle or "on-demand",
            "local-ipv4": f"127.0.1.{len(self.vms) + 1}",  # booted guests share this computer's loopback
            "placement/region": call.region,
            "services/domain": "amazonaws.com",
        }
        imds = Imds(facts, role, functools.cache(lambda: self.aws.assume(role)))
        vm = Vm(instance, user_data, imds, next(iter(instance.block_device_mapping.values())).volume_id)
        self.vms.append(vm)
        volume = instance.ec2_backend.get_volume(vm.volume)
        volume.throughput, volume.iops = _performance(call)
        if vm.spot:
            hourly = self.aws.market.spot_now(instance.availability_zone, instance.instance_type)
        else:
            hourly = prices.on_demand(call.region, instance.instance_type)
        self.meter.start(vm.id, hourly, minimum=60)
        if instance.public_ip:
            self.meter.start(vm.id, prices.IPV4, kind="ipv4", minimum=60)
        env = {"DAYFLY_METADATA_URL": vm.imds.url}
        vm.guest = self.aws.booter.boot(vm.id, user_data, env, lambda: self._powered_off(vm))

    def _powered_off(self, vm):
        with self.aws.lock:
            if vm.spot or vm.instance.instance_initiated_shutdown_behavior == "terminate":
                self.terminate(vm, BY_GUEST)
            elif vm.state == "running":
                self._halt(vm, BY_GUEST, "stopped", 80)

    def _halt(self, vm, code, state, state_code):
        if code != BY_GUEST:
            self.aws.after_unlock.append(vm.guest.kill)
        self.meter.stop(vm.id)
        instance = vm.instance
        instance.instance_state.name, instance.instance_state.code = state, state_code
        instance.state_reason = StateReason(f"{code}: the instance was shut down", code)
        # EC2 does not always say when a guest powered itself off.
        when = "" if code == BY_GUEST else f" ({datetime.now(UTC):%Y-%m-%d %H:%M:%S} GMT)"
        instance._reason = ("Service initiated" if code == BY_SPOT else "User initiated") + when

    def _linger(self, vm):
        vm.lingers -= 1
        if vm.lingers < 0:
            instance = vm.instance
            reasons = instance.state_reason, instance._reason
            instance.terminate()
            vm.terminated_at = self.aws.clock()
            instance.state_reason, instance._reason = reasons
            self._bill_volumes()

    def _bill_volumes(self):
        volumes = {id: (r, v) for r, backend in self.regions.items() for id, v in backend.volumes.items()}
        billing = {id for id in self.meter.billing() if id.startswith("vol-")}
        for id in billing - set(volumes):
            self.meter.stop(id)
        for id in set(volumes) - billing:
            region, volume = volumes[id]
            hourly = prices.volume(region, volume.size, volume.throughput or 125, volume.iops or 3000)
            self.meter.start(id, hourly, kind="volume", minimum=60)


def _performance(call):
    """The root volume's MiB/s and IOPS."""
    disk = "BlockDeviceMapping.1.Ebs"
    return int(call.params.get(f"{disk}.Throughput", 125)), int(call.params.get(f"{disk}.Iops", 3000))


def _vcpus(type):
    return INSTANCE_TYPES[type]["VCpuInfo"]["DefaultVCpus"]


def _xml(call, content):
    body = f"<{call.action}Response><requestId>0</requestId>{content}</{call.action}Response>"
    return Response(200, body, {"Content-Type": "text/xml"})
