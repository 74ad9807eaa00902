"""One AWS account on loopback: moto, behind a front that adds identity, rights, quotas and faults.

Objects live in MinIO, which also issues each machine's credentials under its role's real policy. Buckets
that a stack creates go to moto, which knows their settings.
"""

import contextlib
import functools
import itertools
import json
import os
import re
import threading
import time
from unittest import mock

from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

from tests import minio as minio_server
from tests.clouds.aws import policy
from tests.clouds.aws.ec2 import BY_SPOT, GPU_IMAGE, LINUX_IMAGE, QUOTA_CODES, Ec2
from tests.clouds.aws.market import Market
from tests.clouds.aws.wire import Call, Refusal
from tests.clouds.kit.meter import Meter
from tests.clouds.kit.server import Response, Server

PARAMETERS = {
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id": GPU_IMAGE,
    "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64": LINUX_IMAGE,
}
ADMINISTRATOR = {"Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
MOTO = DomainDispatcherApplication(create_backend_app)
ACCOUNTS = itertools.count(100000000001)


class Aws:
    """Use it in a `with`, which also points this process's environment at it."""

    def __init__(self, minio, booter):
        self.minio, self.booter = minio, booter
        self.account = str(next(ACCOUNTS))
        self.meter, self.server, self.lock = Meter(), Server(), threading.RLock()
        self.ec2, self.market = Ec2(self), Market()
        self.calls, self.denied, self.after_unlock = [], [], []
        self.sessions = {}  # a machine's access key: its role, and what STS issued
        self.others = []  # accounts that this server also answers for, by the key of a request
        self.trusts = {}  # a role's ARN: its account, and the external id that it asks for
        self.server.route("*", "/{path*}", self._serve)

        # What a test may change.
        self.launcher_policy = ADMINISTRATOR
        self.quotas = dict.fromkeys(QUOTA_CODES.values(), 768)
        self.sold_out = lambda region, type, spot: False
        self.reservations = {}
        self.shutdown_requests = 0  # for how many EC2 requests an instance stays `shutting-down`
        self.latency = 0
        self.clock = lambda: time.time()  # by which EC2 forgets an instance
        self.closed_to_machines = []  # patterns of objects that they may not write, as by a bucket policy
        self.on_attach = lambda guest, device: None  # that guest's old disk shows up under this name

    def __enter__(self):
        settings = {"AWS_DEFAULT_REGION": "us-east-1", "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
        self._environment = mock.patch.dict(os.environ, self.endpoints | settings)
        self._environment.start()
        return self

    def __exit__(self, *_):
        self._environment.stop()
        with contextlib.ExitStack() as closing:
            for account in (self, *self.others):
                closing.callback(account.server.close)
            for vm in (vm for account in (self, *self.others) for vm in account.vms):
                closing.callback(vm.imds.close)
                closing.callback(vm.guest.kill)

    @property
    def endpoints(self):
        services = ("EC2", "IAM", "SSM", "STS", "SERVICE_QUOTAS", "PRICING")
        urls = dict.fromkeys(services, self.server.url) | {"S3": self.minio.endpoint}
        return {f"AWS_ENDPOINT_URL_{service}": url for service, url in urls.items()}

    @property
    def vms(self):
        return self.ec2.vms

    @property
    def iam(self):
        return iam_backends[self.account]["aws"]

    def add_account(self):
        other = Aws(self.minio, self.booter)
        other.launcher_policy, other.clock, other.trusts = self.launcher_policy, self.clock, self.trusts
        self.others.append(other)
        return other

    def add_user(self, *buckets):
        """The keys of a launcher in this account, who may use these buckets and no others."""
        key_id, secret = self.minio.new_user(*buckets)
        self.sessions[key_id] = None, {"AccessKeyId": key_id, "SecretAccessKey": secret}
        return key_id, secret

    def add_role(self, name, external_id=None):
        """The ARN of a role that has the launcher's rights in this account."""
        arn = f"arn:aws:iam::{self.account}:role/{name}"
        self.trusts[arn] = self, external_id
        return arn

    def seen(self, action):
        return [call for call in self.calls if call.action == action]

    def fail(self, action, code, status=400, *, message="", service="ec2", **how):
        """Refuses the action; `how` is as for `Server.fault`."""
        response = Refusal(code, message, status).response(service)
        how |= {"headers": response.headers, "when": lambda request: Call.parse(request).action == action}
        return self.server.fault("*", "", status, response.body, **how)

    def reclaim(self, vm):
        with self._locked():
            self.ec2.terminate(vm, BY_SPOT)

    def add_subnet(self, zone="us-east-1b"):
        """In a VPC of its own."""
        ec2 = self.ec2.backend(zone[:-1])
        return ec2.create_subnet(ec2.create_vpc("10.1.0.0/16").id, "10.1.0.0/24", availability_zone=zone)

    def reserve(self, **changes):
        """Gives the options that use the new reservation."""
        held = {"instanceType": "g6.xlarge", "availabilityZone": "us-east-1c", "reservationType": "default"}
        self.reservations["cr-12345678"] = held | {"state": "active"} | changes
        return {"reservation": "cr-12345678", "instance_type": "g6.xlarge"}

    def contents(self):
        """Everything that a new account does not have."""
        with self.lock:
            found = [vm.id for vm in self.vms if vm.state not in ("terminated", "forgotten")]
            for backend in self.ec2.regions.values():
                groups = [group for vpc in backend.groups.values() for group in vpc.values()]
                found += [
                    *backend.volumes,
                    *backend.key_pairs,
                    *(g.id for g in groups if g.name != "default"),
                ]
            return found + [x.arn for x in (*self.iam.roles.values(), *self.iam.instance_profiles.values())]

    def role_of(self, profile):
        return profile and self.iam.get_instance_profile(profile).roles[0].name

    def assume(self, role):
        with self.lock:
            statements = self._policy_of(role)["Statement"]
        s3 = [s for s in statements if all(a.startswith("s3:") for a in policy.listed(s["Action"]))]
        for pattern in self.closed_to_machines:
            s3.append({"Effect": "Deny", "Action": "s3:PutObject", "Resource": f"arn:aws:s3:::{pattern}"})
        nothing = [{"Effect": "Deny", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}]
        issued = self.minio.client("sts").assume_role(
            RoleArn=f"arn:aws:iam::{self.account}:role/{role}",
            RoleSessionName="instance",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": s3 or nothing}),
            DurationSeconds=21600,
        )["Credentials"]
        self.sessions[issued["AccessKeyId"]] = role, issued
        return issued

    @contextlib.contextmanager
    def _locked(self):
        """A dying guest may be waiting for the lock, so it is killed once that is free."""
        with self.lock:
            yield
            pending, self.after_unlock = self.after_unlock, []
        for action in pending:
            action()

    def _serve(self, request, path):
        time.sleep(self.latency)
        call = Call.parse(request)
        for other in self.others:
            if call.key in other.sessions:
                return other._serve(request, path)
        forward = functools.partial(self._forward, request)
        try:
            with self._locked():
                self.calls.append(call)
                self.ec2.age()
                self._authorize(call)
                if hasattr(Market, call.action):
                    return getattr(self.market, call.action)(call)
                if call.service == "ec2":
                    return self.ec2.answer(call, forward)
                own = getattr(self, f"_{call.action}", None)
                return own(call) if own else forward()
        except Refusal as refusal:
            return refusal.response(call.service)

    def _forward(self, request):
        answer = Client(MOTO).open(
            request.path,
            base_url="http://localhost",
            method=request.method,
            query_string=request.query_string,
            headers={**request.headers, "x-moto-account-id": self.account},
            data=request.body,
        )
        return Response(answer.status_code, answer.data, dict(answer.headers))

    def _authorize(self, call):
        launcher = {"AccessKeyId": minio_server.ACCESS_KEY, "SecretAccessKey": minio_server.SECRET_KEY}
        role, keys = self.sessions.get(call.key, (None, launcher))
        signed = call.service == "s3" or call.is_signed_with(keys["SecretAccessKey"])
        given = call.key, call.request.headers.get("X-Amz-Security-Token")
        if given != (keys["AccessKeyId"], keys.get("SessionToken")) or not signed:
            code = "AuthFailure" if call.service == "ec2" else "InvalidClientTokenId"
            raise Refusal(code, "The credentials could not be validated", 401)
        if call.service in ("s3", "sts"):
            return
        rights = self._policy_of(role) if role else self.launcher_policy
        for action, resource, context in self._needs(call):
            if not policy.allows(rights, action, resource, context):
                self.denied.append(action)
                code = {"ec2": "UnauthorizedOperation", "iam": "AccessDenied"}.get(call.service)
                message = f"User is not authorized to perform: {action} on resource: {resource}"
                raise Refusal(code or "AccessDeniedException", message, 403)

    def _policy_of(self, role):
        documents = [d for r in self.iam.roles.values() if r.name == role for d in r.policies.values()]
        return {"Statement": [statement for d in documents for statement in json.loads(d)["Statement"]]}

    def _needs(self, call):
        """Each action, resource and context that IAM decides on for this call."""
        action, get = f"{call.service}:{call.action}", call.params.get
        kinds = {"i": "instance", "vol": "volume", "sg": "security-group", "key": "key-pair"}
        names = ("InstanceId", "InstanceId.N", "VolumeId", "GroupId", "KeyPairId", "ResourceId.N")
        ids = [id for name in names for id in call.values(name)]
        iam = f"arn:aws:iam::{self.account}"
        if call.service == "iam" and get("InstanceProfileName"):
            yield action, f"{iam}:instance-profile/{get('InstanceProfileName')}", {}
        elif call.service == "iam" and get("RoleName"):
            yield action, f"{iam}:role/{get('RoleName')}", {}
        elif ids and not re.fullmatch(r"Describe\w+s", call.action):  # those take no resource
            changed = {
                f"ec2:Attribute/{name[:-6]}": get(name) for name in call.params if name.endswith(".Value")
            }
            for id in ids:
                tags = self.ec2.tags_of(call.region, id)
                context = {f"aws:ResourceTag/{key}": value for key, value in tags.items()}
                arn = f"arn:aws:ec2:{call.region}:{self.account}:{kinds[id.split('-')[0]]}/{id}"
                yield action, arn, context | changed | {"aws:TagKeys": call.values("Tag.N.Key")}
        else:
            yield action, "*", {}
        if get("TagSpecification.1.ResourceType"):
            yield "ec2:CreateTags", "*", {"ec2:CreateAction": call.action}
        if call.service == "iam" and get("Tags.member.1.Key"):
            kind = call.action.removeprefix("Create")
            resource = "role" if kind == "Role" else "instance-profile"
            yield f"iam:Tag{kind}", f"{iam}:{resource}/{get(f'{kind}Name')}", {}
        if name := get("IamInstanceProfile.Name") or (call.action.startswith("AddRole") and get("RoleName")):
            yield "iam:PassRole", f"{iam}:role/{name}", {}

    def _AssumeRole(self, call):
        arn = call.params["RoleArn"]
        account, external_id = self.trusts.get(arn, (None, None))
        if account is None or call.params.get("ExternalId") != external_id:
            raise Refusal(
                "AccessDenied", f"Not authorized to perform: sts:AssumeRole on resource: {arn}", 403
            )
        issued = self.minio.client("sts").assume_role(RoleArn=arn, RoleSessionName="any")["Credentials"]
        account.sessions[issued["AccessKeyId"]] = None, issued
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in issued.items())
        result = f"<AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult>"
        return f"<AssumeRoleResponse>{result}</AssumeRoleResponse>"

    def _GetParameter(self, call):
        if (name := call.params["Name"]) not in PARAMETERS:
            raise Refusal("ParameterNotFound")
        return {"Parameter": {"Name": name, "Type": "String", "Value": PARAMETERS[name], "Version": 1}}

    def _RemoveRoleFromInstanceProfile(self, call):
        """moto crashes on a role that the profile does not hold."""
        profile = self.iam.instance_profiles.get(call.params["InstanceProfileName"])
        if not profile or call.params["RoleName"] not in [role.name for role in profile.roles]:
            raise Refusal("NoSuchEntity", "The role is not in this instance profile", 404)
        return self._forward(call.request)

    def _GetServiceQuota(self, call):
        if call.params["ServiceCode"] != "ec2" or call.params["QuotaCode"] not in self.quotas:
            raise Refusal("NoSuchResourceException")
        return {"Quota": call.params | {"Value": float(self.quotas[call.params["QuotaCode"]])}}

    def _SimulatePrincipalPolicy(self, call):
        keys = call.values("ContextEntries.member.N.ContextKeyName")
        context = dict(
            zip(keys, call.values("ContextEntries.member.N.ContextKeyValues.member.1"), strict=True)
        )
        resource = call.params.get("ResourceArns.member.1", "*")
        members = ""
        for action in call.values("ActionNames.member.N"):
            decision = "allowed" if policy.allows(self.launcher_policy, action, resource, context) else None
            members += (
                f"<member><EvalActionName>{action}</EvalActionName>"
                f"<EvalDecision>{decision or 'implicitDeny'}</EvalDecision></member>"
            )
        result = (
            f"<{call.action}Result><EvaluationResults>{members}</EvaluationResults></{call.action}Result>"
        )
        return f"<{call.action}Response>{result}</{call.action}Response>"
