"""A stand-in for `pulumi-resource-gcp`. test_outside.py compares it with the real provider."""

import threading
import time

import httpx

from tests.clouds.kit.plugin import Plugin, PluginError, creates, deletes

INSTANCE = """project zone name machineType tags labels metadata
    bootDisk.autoDelete bootDisk.kmsKeySelfLink bootDisk.initializeParams.image bootDisk.initializeParams.size
    bootDisk.initializeParams.type bootDisk.initializeParams.labels bootDisk.initializeParams.provisionedIops
    bootDisk.initializeParams.provisionedThroughput
    attachedDisks.source attachedDisks.deviceName
    networkInterfaces.network networkInterfaces.subnetwork networkInterfaces.nicType
    networkInterfaces.accessConfigs.natIp serviceAccount.email serviceAccount.scopes
    reservationAffinity.type reservationAffinity.specificReservation.key
    reservationAffinity.specificReservation.values
    scheduling.provisioningModel scheduling.preemptible scheduling.automaticRestart
    scheduling.onHostMaintenance scheduling.instanceTerminationAction scheduling.maxRunDuration.seconds
    scheduling.preemptionNoticeDuration.seconds"""
FIREWALL = """project name description network direction priority sourceRanges sourceTags targetTags
    allows.protocol allows.ports denies.protocol"""
BUCKET = """project name location labels uniformBucketLevelAccess publicAccessPrevention
    encryption.defaultKmsKeyName softDeletePolicy.retentionDurationSeconds
    lifecycleRules.action.type lifecycleRules.condition.age"""
HTTP = httpx.Client(timeout=60)  # on a busy computer, the default would repeat a write that took effect
POLICY_LOCK = threading.Lock()  # the provider changes one policy at a time


def present(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def text(value):
    return None if value is None else str(value)


def instance_body(inputs):
    zone = f"projects/{inputs['project']}/zones/{inputs['zone']}"
    boot, wanted = inputs["bootDisk"], inputs["bootDisk"]["initializeParams"]
    affinity = inputs["reservationAffinity"]
    disk = present(
        boot=True,
        mode="READ_WRITE",
        autoDelete=boot.get("autoDelete", True),
        diskEncryptionKey=boot.get("kmsKeySelfLink") and {"kmsKeyName": boot["kmsKeySelfLink"]},
        initializeParams=present(
            sourceImage=wanted["image"],
            diskSizeGb=text(wanted.get("size")),
            diskType=f"{zone}/diskTypes/{wanted.get('type', 'pd-standard')}",
            labels=wanted.get("labels"),
            provisionedIops=text(wanted.get("provisionedIops")),
            provisionedThroughput=text(wanted.get("provisionedThroughput")),
        ),
    )
    interfaces = [
        interface
        | ({"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]} if interface.get("accessConfigs") else {})
        for interface in inputs["networkInterfaces"]
    ]
    scheduling = {"automaticRestart": True} | {
        key: {"seconds": str(value["seconds"])} if isinstance(value, dict) else value
        for key, value in inputs["scheduling"].items()
    }
    return {
        "name": inputs["name"],
        "machineType": f"{zone}/machineTypes/{inputs['machineType']}",
        "disks": [disk, *(other | {"mode": "READ_WRITE"} for other in inputs.get("attachedDisks", []))],
        "labels": inputs.get("labels", {}),
        "tags": {"items": inputs.get("tags", [])},
        "metadata": {
            "items": [{"key": k, "value": v} for k, v in sorted(inputs.get("metadata", {}).items())]
        },
        "networkInterfaces": interfaces,
        "serviceAccounts": [inputs["serviceAccount"]],
        "scheduling": scheduling,
        "reservationAffinity": {"consumeReservationType": affinity["type"]}
        | affinity.get("specificReservation", {}),
    }


class Google(Plugin):
    name = "gcp"
    config_keys = {"project", "region", "zone", "addPulumiAttributionLabel"} | {
        f"{api}CustomEndpoint" for api in ("compute", "storage", "iam", "iamBeta", "resourceManager")
    }

    def __init__(self, cloud):
        self.cloud = cloud

    def call(self, doing, method, path, body=None, missing_ok=False):
        """Transient failures are retried, whatever the method, as the provider's transport does."""
        token = self.cloud.iam.token(self.cloud.iam.launcher)["access_token"]
        for pause in (0.5, 0.5, 1, 1.5):
            try:
                headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
                answer = HTTP.request(method, f"{self.cloud.api.url}/{path}", json=body, headers=headers)
            except httpx.TransportError as error:
                problem = str(error)
                continue
            if answer.is_success or (missing_ok and answer.status_code == 404):
                return answer.json() if answer.status_code == 200 else {}
            error = answer.json()["error"]
            problem = f"googleapi: Error {error['code']}: {error['message']}, {error['errors'][0]['reason']}"
            if answer.status_code not in (429, 500, 502, 503):
                break
            if answer.status_code == 429:
                self.cloud.clock.advance(pause)
        raise PluginError(f"Error {doing}: {problem}")

    def wait(self, doing, operation):
        while operation and operation["status"] != "DONE":
            time.sleep(0.01)
            operation = self.call(doing, "GET", operation["selfLink"].partition(".com/")[2])
        if "error" in operation:  # the code is left out
            raise PluginError(f"Error waiting for {doing}: {operation['error']['errors'][0]['message']}")

    def bind(self, read, write, inputs, add):
        with POLICY_LOCK:
            policy = self.call(
                "retrieving IAM policy", "GET", f"{read}?optionsRequestedPolicyVersion=3", missing_ok=not add
            )
            if not policy:
                return
            binding = present(
                role=inputs["role"], members=[inputs["member"]], condition=inputs.get("condition")
            )
            others = [other for other in policy.get("bindings", []) if other != binding]
            write(policy | {"version": 3, "bindings": others + [binding] * add})

    @creates(
        "gcp:serviceaccount/account:Account", inputs={"project", "accountId", "displayName", "description"}
    )
    def create_account(self, name, inputs):
        details = present(displayName=inputs.get("displayName"), description=inputs.get("description"))
        body = {"accountId": inputs["accountId"], "serviceAccount": details}
        account = self.call(
            "creating service account", "POST", f"v1/projects/{inputs['project']}/serviceAccounts", body
        )
        return account["name"], {"email": account["email"], "member": f"serviceAccount:{account['email']}"}

    @deletes("gcp:serviceaccount/account:Account")
    def delete_account(self, id, state):
        self.call("deleting service account", "DELETE", f"v1/{id}")

    @creates(
        "gcp:storage/bucketIAMMember:BucketIAMMember",
        inputs={"bucket", "role", "member", "condition.title", "condition.expression"},
    )
    def create_bucket_member(self, name, inputs, add=True):
        path = f"storage/v1/b/{inputs['bucket']}/iam"
        self.bind(path, lambda policy: self.call("applying IAM policy", "PUT", path, policy), inputs, add)
        return f"b/{inputs['bucket']}/{inputs['role']}/{inputs['member']}", {}

    @deletes("gcp:storage/bucketIAMMember:BucketIAMMember")
    def delete_bucket_member(self, id, state):
        self.create_bucket_member("", state, add=False)

    @creates(
        "gcp:compute/instanceIAMMember:InstanceIAMMember",
        inputs={"project", "zone", "instanceName", "role", "member"},
    )
    def create_instance_member(self, name, inputs, add=True):
        resource = "instances/{instanceName}" if "instanceName" in inputs else "disks/{name}"
        path = f"compute/v1/projects/{{project}}/zones/{{zone}}/{resource}".format(**inputs)

        def write(policy):
            self.call("applying IAM policy", "POST", f"{path}/setIamPolicy", {"policy": policy})

        self.bind(f"{path}/getIamPolicy", write, inputs, add)
        return f"{path}/{inputs['role']}/{inputs['member']}", {}

    @creates("gcp:compute/diskIamMember:DiskIamMember", inputs={"project", "zone", "name", "role", "member"})
    def create_disk_member(self, name, inputs):
        return self.create_instance_member(name, inputs)

    @deletes("gcp:compute/instanceIAMMember:InstanceIAMMember")
    def delete_instance_member(self, id, state):
        self.create_instance_member("", state, add=False)

    @creates("gcp:compute/firewall:Firewall", inputs=set(FIREWALL.split()))
    def create_firewall(self, name, inputs):
        body = {key: value for key, value in inputs.items() if key not in ("project", "allows", "denies")}
        for given, sent in (("allows", "allowed"), ("denies", "denied")):
            if given in inputs:
                body[sent] = [
                    present(IPProtocol=rule["protocol"], ports=rule.get("ports")) for rule in inputs[given]
                ]
        path = f"projects/{inputs['project']}/global/firewalls"
        self.wait("Creating Firewall", self.call("creating Firewall", "POST", f"compute/v1/{path}", body))
        return f"{path}/{inputs['name']}", {}

    @deletes("gcp:compute/firewall:Firewall")
    def delete_firewall(self, id, state):
        self.wait(
            "Deleting Firewall", self.call("deleting Firewall", "DELETE", f"compute/v1/{id}", missing_ok=True)
        )

    @creates("gcp:compute/instance:Instance", inputs=set(INSTANCE.split()))
    def create_instance(self, name, inputs):
        path = f"projects/{inputs['project']}/zones/{inputs['zone']}/instances"
        self.wait(
            "instance to create",
            self.call("creating instance", "POST", f"compute/v1/{path}", instance_body(inputs)),
        )
        found = self.call("reading instance", "GET", f"compute/v1/{path}/{inputs['name']}")
        return f"{path}/{inputs['name']}", {"instanceId": found["id"], "currentStatus": found["status"]}

    @deletes("gcp:compute/instance:Instance")
    def delete_instance(self, id, state):
        """An instance that is gone already is an error."""
        self.wait("instance to delete", self.call("deleting instance", "DELETE", f"compute/v1/{id}"))

    @creates("gcp:storage/bucket:Bucket", inputs=set(BUCKET.split()))
    def create_bucket(self, name, inputs):
        soft = inputs.get("softDeletePolicy")
        body = present(
            name=inputs["name"],
            location=inputs["location"],
            storageClass="STANDARD",
            labels=inputs.get("labels"),
            encryption=inputs.get("encryption"),
            lifecycle={"rule": inputs.get("lifecycleRules", [])},
            softDeletePolicy=soft and {"retentionDurationSeconds": str(soft["retentionDurationSeconds"])},
            iamConfiguration=present(
                publicAccessPrevention=inputs.get("publicAccessPrevention"),
                uniformBucketLevelAccess={"enabled": inputs.get("uniformBucketLevelAccess", False)},
            ),
        )
        self.call("creating bucket", "POST", f"storage/v1/b?project={inputs['project']}", body)
        return inputs["name"], {"url": f"gs://{inputs['name']}"}

    @deletes("gcp:storage/bucket:Bucket")
    def delete_bucket(self, id, state):
        self.call("deleting bucket", "DELETE", f"storage/v1/b/{id}")
