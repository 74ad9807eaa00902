"""A stand-in for `pulumi-resource-aws`. It makes the calls that the real provider makes to change things.

Its waits are counted in tries, not minutes. test_terraform.py holds it against the real provider.
"""

import contextlib
import json
import uuid

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.clouds.kit.plugin import Plugin, PluginError, creates, deletes, reads
from tests.minio import ACCESS_KEY, SECRET_KEY

DEFAULT_RETRIES = 25
PATIENCE = 50
SESSION = boto3.Session()  # shared, since loading a service's model is slow
RULE = ("protocol", "fromPort", "toPort", "cidrBlocks", "ipv6CidrBlocks", "self", "description")


def nested(name, *keys):
    return {f"{name}.{key}" for key in keys}


def pascal(value):
    """Pulumi's `volumeSize` is the API's `VolumeSize`."""
    if isinstance(value, dict):
        return {key[0].upper() + key[1:]: pascal(item) for key, item in value.items()}
    return [pascal(item) for item in value] if isinstance(value, list) else value


def tag_list(tags):
    return [{"Key": key, "Value": value} for key, value in (tags or {}).items()]


def tag_specs(**kinds):
    return [
        {"ResourceType": k.replace("_", "-"), "Tags": tag_list(tags)} for k, tags in kinds.items() if tags
    ]


class ApiError(PluginError):
    def __init__(self, text, code):
        super().__init__(text)
        self.code = code


@contextlib.contextmanager
def unless_gone():
    try:
        yield
    except ApiError as error:
        if not error.code.endswith(".NotFound"):
            raise


class AwsPlugin(Plugin):
    name = "aws"
    config_keys = {"region", "maxRetries", "skipCredentialsValidation", "skipRegionValidation"}
    config_keys |= {"profile", "defaultTags.tags"} | nested(
        "assumeRoles", "roleArn", "externalId", "sessionName"
    )
    clients = {}

    def __init__(self, aws):
        self.aws = aws

    def client(self, service, keys):
        return SESSION.client(
            service,
            self.config["region"],
            endpoint_url=self.aws.server.url,
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key=keys["SecretAccessKey"],
            aws_session_token=keys.get("SessionToken"),
            config=Config(retries={"total_max_attempts": 1}),
        )

    def keys(self):
        keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}
        if profile := self.config.get("profile"):
            found = boto3.Session(profile_name=profile).get_credentials()
            keys = {"AccessKeyId": found.access_key, "SecretAccessKey": found.secret_key}
        for role in map(pascal, self.config.get("assumeRoles", [])):
            role["RoleSessionName"] = role.pop("SessionName", "pulumi")
            keys = self.client("sts", keys).assume_role(**role)["Credentials"]
        return keys

    def call(self, service, operation, **params):
        login = self.config.get("profile"), json.dumps(self.config.get("assumeRoles"))
        key = service, self.config["region"], self.aws.server.url, login
        if key not in self.clients:
            self.clients[key] = self.client(service, self.keys())
        params = {name: value for name, value in params.items() if value not in (None, [])}
        # The provider reads 0 as unset, and takes the number as attempts.
        attempts = int(float(self.config.get("maxRetries", 0))) or DEFAULT_RETRIES
        name = self.clients[key].meta.method_to_api_mapping[operation]
        for _ in range(attempts):
            try:
                return getattr(self.clients[key], operation)(**params)
            except ClientError as error:
                code, message = (error.response["Error"].get(field, "") for field in ("Code", "Message"))
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                text = f"https response error StatusCode: {status}, RequestID: 0, api error {code}: {message}"
                if status < 500 and code != "Throttling":
                    raise ApiError(f"operation error {service.upper()}: {name}, {text}", code) from None
            except BotoCoreError as error:
                code, text = "", f"https response error StatusCode: 0, request send failed, {error}"
        text = f"exceeded maximum number of attempts, {attempts}, {text}"
        raise ApiError(f"operation error {service.upper()}: {name}, {text}", code)

    @creates(
        "aws:ec2/instance:Instance",
        inputs={"ami", "instanceType", "subnetId", "availabilityZone", "vpcSecurityGroupIds", "keyName"}
        | {"associatePublicIpAddress", "iamInstanceProfile", "userData", "tags", "volumeTags"}
        | {"instanceInitiatedShutdownBehavior", "instanceMarketOptions.marketType"}
        | {"capacityReservationSpecification.capacityReservationTarget.capacityReservationId"}
        | nested("instanceMarketOptions.spotOptions", "spotInstanceType", "instanceInterruptionBehavior")
        | {"instanceMarketOptions.spotOptions.maxPrice"}
        | nested("metadataOptions", "httpTokens", "httpEndpoint", "httpPutResponseHopLimit")
        | nested("rootBlockDevice", "volumeSize", "volumeType", "throughput", "iops")
        | nested("rootBlockDevice", "encrypted", "kmsKeyId", "deleteOnTermination"),
    )
    def create_instance(self, name, inputs):
        get = inputs.get
        [image] = self.call("ec2", "describe_images", ImageIds=[get("ami")])["Images"]
        disk = {"DeleteOnTermination": True} | pascal(get("rootBlockDevice", {}))
        network = {"SubnetId": get("subnetId"), "SecurityGroupIds": get("vpcSecurityGroupIds")}
        if get("subnetId") and "associatePublicIpAddress" in inputs:
            card = {"DeviceIndex": 0, "SubnetId": get("subnetId"), "Groups": get("vpcSecurityGroupIds")}
            public = {"AssociatePublicIpAddress": get("associatePublicIpAddress")}
            network = {"NetworkInterfaces": [card | public]}
        behaviour = get("instanceInitiatedShutdownBehavior")
        [instance] = self.call(
            "ec2",
            "run_instances",
            ClientToken=str(uuid.uuid4()),
            MinCount=1,
            MaxCount=1,
            ImageId=get("ami"),
            InstanceType=get("instanceType"),
            KeyName=get("keyName"),
            UserData=get("userData"),
            BlockDeviceMappings=[{"DeviceName": image["RootDeviceName"], "Ebs": disk}],
            Placement=get("availabilityZone") and {"AvailabilityZone": get("availabilityZone")},
            IamInstanceProfile=get("iamInstanceProfile") and {"Name": get("iamInstanceProfile")},
            InstanceInitiatedShutdownBehavior=behaviour,
            InstanceMarketOptions=pascal(get("instanceMarketOptions")),
            MetadataOptions=pascal(get("metadataOptions")),
            CapacityReservationSpecification=pascal(get("capacityReservationSpecification")),
            TagSpecifications=tag_specs(instance=get("tags"), volume=get("volumeTags")),
            **network,
        )["Instances"]
        id = instance["InstanceId"]
        if (instance := self.instance(id))["State"]["Name"] != "running":
            raise PluginError(
                f"waiting for EC2 Instance ({id}) create: unexpected state '{instance['State']['Name']}', "
                f"wanted target 'running'. last error: {instance['StateReason']['Message']}"
            )
        if behaviour:
            again = {"InstanceInitiatedShutdownBehavior": {"Value": behaviour}}
            self.call("ec2", "modify_instance_attribute", InstanceId=id, **again)
        volume = {"volumeId": instance["BlockDeviceMappings"][0]["Ebs"]["VolumeId"]}
        return id, {
            "publicIp": instance.get("PublicIpAddress", ""),
            "privateIp": instance["PrivateIpAddress"],
            "availabilityZone": instance["Placement"]["AvailabilityZone"],
            "rootBlockDevice": get("rootBlockDevice", {}) | volume,
        }

    def instance(self, id):
        return self.call("ec2", "describe_instances", InstanceIds=[id])["Reservations"][0]["Instances"][0]

    @reads("aws:ec2/instance:Instance")
    def has_instance(self, id):
        with unless_gone():
            return self.instance(id)["State"]["Name"] != "terminated"
        return False

    @deletes("aws:ec2/instance:Instance")
    def delete_instance(self, id, state):
        with unless_gone():
            self.call("ec2", "terminate_instances", InstanceIds=[id])
            if not any(self.instance(id)["State"]["Name"] == "terminated" for _ in range(PATIENCE)):
                raise PluginError(f"waiting for EC2 Instance ({id}) delete: timeout")

    @creates("aws:ec2/volumeAttachment:VolumeAttachment", inputs={"deviceName", "instanceId", "volumeId"})
    def attach_volume(self, name, inputs):
        ids = {"InstanceId": inputs["instanceId"], "VolumeId": inputs["volumeId"]}
        self.call("ec2", "attach_volume", Device=inputs["deviceName"], **ids)
        return f"vai-{name}", {}

    @creates(
        "aws:ec2/securityGroup:SecurityGroup",
        inputs={"name", "description", "vpcId", "tags"} | nested("ingress", *RULE) | nested("egress", *RULE),
    )
    def create_group(self, name, inputs):
        id = self.call(
            "ec2",
            "create_security_group",
            GroupName=inputs["name"],
            Description=inputs.get("description", "Managed by Pulumi"),
            VpcId=inputs.get("vpcId"),
            TagSpecifications=tag_specs(security_group=inputs.get("tags")),
        )["GroupId"]
        everywhere = [{"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}]
        self.call("ec2", "revoke_security_group_egress", GroupId=id, IpPermissions=everywhere)
        for direction in ("ingress", "egress"):
            for rule in inputs.get(direction, []):
                permission = {
                    "IpProtocol": rule["protocol"],
                    "IpRanges": [{"CidrIp": cidr} for cidr in rule.get("cidrBlocks", [])],
                    "Ipv6Ranges": [{"CidrIpv6": cidr} for cidr in rule.get("ipv6CidrBlocks", [])],
                }
                if rule.get("self"):
                    permission["UserIdGroupPairs"] = [{"GroupId": id}]
                if rule["protocol"] != "-1":
                    permission |= {"FromPort": rule["fromPort"], "ToPort": rule["toPort"]}
                self.call(
                    "ec2", f"authorize_security_group_{direction}", GroupId=id, IpPermissions=[permission]
                )
        return id, {}

    @creates("aws:ec2/keyPair:KeyPair", inputs={"keyName", "publicKey", "tags"})
    def create_key(self, name, inputs):
        tags = tag_specs(key_pair=inputs.get("tags"))
        key = {"KeyName": inputs["keyName"], "PublicKeyMaterial": inputs["publicKey"].encode()}
        self.call("ec2", "import_key_pair", TagSpecifications=tags, **key)
        return inputs["keyName"], {}

    @creates("aws:iam/role:Role", inputs={"name", "path", "assumeRolePolicy", "permissionsBoundary", "tags"})
    def create_role(self, name, inputs):
        role = self.call(
            "iam",
            "create_role",
            RoleName=inputs["name"],
            Path=inputs.get("path", "/"),
            AssumeRolePolicyDocument=inputs["assumeRolePolicy"],
            PermissionsBoundary=inputs.get("permissionsBoundary"),
            Tags=tag_list(inputs.get("tags")),
        )["Role"]
        return role["RoleName"], {"arn": role["Arn"]}

    @creates("aws:iam/rolePolicy:RolePolicy", inputs={"name", "role", "policy"})
    def create_policy(self, name, inputs):
        if len(json.dumps(json.loads(inputs["policy"]), separators=(",", ":"))) > 10240:
            raise PluginError("api error LimitExceeded: Maximum policy size of 10240 bytes exceeded")
        names = {"RoleName": inputs["role"], "PolicyName": inputs["name"]}
        self.call("iam", "put_role_policy", PolicyDocument=inputs["policy"], **names)
        return f"{inputs['role']}:{inputs['name']}", {}

    @creates("aws:iam/instanceProfile:InstanceProfile", inputs={"name", "path", "role", "tags"})
    def create_profile(self, name, inputs):
        named = {"InstanceProfileName": inputs["name"]}
        tags = tag_list(inputs.get("tags"))
        self.call("iam", "create_instance_profile", Path=inputs.get("path", "/"), Tags=tags, **named)
        self.call("iam", "add_role_to_instance_profile", RoleName=inputs["role"], **named)
        return inputs["name"], {}

    @creates("aws:s3/bucket:Bucket", inputs={"bucket", "tags"})
    def create_bucket(self, name, inputs):
        bucket, region = inputs["bucket"], self.config["region"]
        place = None if region == "us-east-1" else {"LocationConstraint": region}
        self.call("s3", "create_bucket", Bucket=bucket, CreateBucketConfiguration=place)
        self.call("s3", "put_bucket_tagging", Bucket=bucket, Tagging={"TagSet": tag_list(inputs.get("tags"))})
        return bucket, {}

    @creates(
        "aws:s3/bucketPublicAccessBlock:BucketPublicAccessBlock",
        inputs={
            "bucket",
            "blockPublicAcls",
            "blockPublicPolicy",
            "ignorePublicAcls",
            "restrictPublicBuckets",
        },
    )
    def block_public_access(self, name, inputs):
        return self.configure_bucket("put_public_access_block", "PublicAccessBlockConfiguration", inputs)

    @creates(
        "aws:s3/bucketLifecycleConfiguration:BucketLifecycleConfiguration",
        inputs={"bucket"}
        | nested(
            "rules", "id", "status", "filter.prefix", "abortIncompleteMultipartUpload.daysAfterInitiation"
        ),
    )
    def set_lifecycle(self, name, inputs):
        rules = [{"ID" if key == "id" else key: value for key, value in r.items()} for r in inputs["rules"]]
        operation = "put_bucket_lifecycle_configuration"
        return self.configure_bucket(operation, "LifecycleConfiguration", inputs | {"rules": rules})

    @creates(
        "aws:s3/bucketServerSideEncryptionConfiguration:BucketServerSideEncryptionConfiguration",
        inputs={"bucket", "rules.bucketKeyEnabled"}
        | nested("rules.applyServerSideEncryptionByDefault", "sseAlgorithm", "kmsMasterKeyId"),
    )
    def set_encryption(self, name, inputs):
        text = (
            json.dumps(inputs)
            .replace("sseAlgorithm", "SSEAlgorithm")
            .replace("kmsMasterKeyId", "KMSMasterKeyID")
        )
        return self.configure_bucket(
            "put_bucket_encryption", "ServerSideEncryptionConfiguration", json.loads(text)
        )

    def configure_bucket(self, operation, parameter, inputs):
        settings = pascal(inputs)
        self.call("s3", operation, Bucket=settings.pop("Bucket"), **{parameter: settings})
        return inputs["bucket"], {}
