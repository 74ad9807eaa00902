"""A run's record on MinIO and its startup script, made with no provider and no Pulumi."""

from dataclasses import replace
from decimal import Decimal

from dayfly.cloud_init.render import Boot, Guest, bootstrap
from dayfly.cloud_init.wrap import START_COMMAND, cloud_config, container_variables, systemd_script
from dayfly.market.offer import Offer
from dayfly.record import formats, job_secrets
from dayfly.record.formats import AttemptRequest, Owner
from dayfly.record.run_record import REQUEST, RunRecord, attempt_key
from dayfly.record.store import Store
from dayfly.spec.model import JobSpec
from dayfly.stacks.prepare.upload import Contents
from tests import harness
from tests import minio as minio_server

ACCESS = {"kind": "keys", "id": minio_server.ACCESS_KEY, "secret": minio_server.SECRET_KEY}
GUEST_SH = """
end_bill() { echo "end of the bill" >>/root/bill && systemctl poweroff; }
reclaim_noticed() { return 1; }
"""


class Launch:
    def __init__(self, minio, job, *, secrets=None, life=600, gpu="L4", gpu_count=1, guest_sh=""):
        storage = {"url": f"s3://{minio.new_bucket()}", "endpoint": minio.endpoint}
        spec = JobSpec.model_validate({"storage": storage, "secrets": list(secrets or {}), **job})
        rates = {"compute": Decimal(1)}
        offer = Offer(
            provider="rig", region="r", instance_type="t", gpu=gpu, gpu_count=gpu_count, rates=rates
        )
        self.record = RunRecord(Store(spec.storage), "job")
        Contents(spec).upload(self.record, Owner(project="p", stack="s", name="job"), [offer])
        self.request = AttemptRequest(
            attempt_id=1,
            number=1,
            offer=offer,
            name="dayfly-job",
            created_at=formats.now(),
            start_by=formats.now(),
            work_seconds=life - 1,
            life_seconds=life,
            limit="max_run_duration_reached",
        )
        self.record.write(attempt_key(1, REQUEST), self.request)
        key = self.key = job_secrets.encrypt(self.record, secrets or {})
        self.boot = Boot(spec.storage, "job", 1, self.record.run.agent.sha256, life, key)
        self.name, self._guest = "vm", Guest(GUEST_SH + guest_sh, access=ACCESS)
        self.script = bootstrap(self.boot, self._guest)

    def next_attempt(self):
        times = {"created_at": formats.now(), "start_by": formats.now()}
        self.name, self.request = (
            "vm-2",
            self.request.model_copy(update={"attempt_id": 2, "number": 2} | times),
        )
        self.record.write(attempt_key(2, REQUEST), self.request)
        self.script = bootstrap(replace(self.boot, attempt_id=2), self._guest)
        return self

    def with_cloud_init(self, booter):
        return booter.boot(self.name, cloud_config(self.script).encode())

    def with_startup_script(self, booter):
        return booter.boot("vm", b"", startup_script=systemd_script(self.script).encode())

    def as_container(self, booter, guest, env, **more):
        variables = container_variables(bootstrap(self.boot, replace(guest, access=ACCESS)))
        return booter.run_container("container", START_COMMAND, env | variables, **more)

    @property
    def result(self):
        return self.record.read_attempt(self.request).result

    def log(self):
        return harness.log_of(self.record)

    def wait_for(self, text):
        harness.wait_for(lambda: text in self.log() or self.result)
        assert text in self.log(), self.log()

    def artifact(self, name):
        return self.record.store.get(self.record.key(attempt_key(1, f"artifacts/{name}")))
