import tempfile
from pathlib import Path

from dayfly.components import tags
from tests.chaos.sites.site import Site
from tests.clouds.gcp.emulator.clock import Clock
from tests.clouds.gcp.emulator.cloud import Cloud
from tests.clouds.gcp.emulator.discovery import error
from tests.clouds.gcp.plugin import Google


class GcpSite(Site):
    name = "gcp"
    spec = {"gpu": "L4", "regions": ["us-central1"]}

    def open(self):
        stage = self.stage
        if not stage.is_real:
            stage.patch.setattr(Clock, "_tick", lambda _: None)
            stage.patch.setattr(Clock, "after", lambda _, seconds, action: stage.after(seconds, action))
        self.cloud = cloud = stage.closing.enter_context(Cloud(stage.booter))
        cloud.latency, cloud.page_size = 0.5 if stage.is_real else 2, 500
        cloud.storage.add_bucket("records")
        cloud.storage.hides_missing = True  # only the real tier stores its record here
        # A login is cached by the path of its key.
        self.set_env(**cloud.launcher_env(Path(tempfile.mkdtemp(dir=stage.folder))))
        self.meter, self.server, self.plugins = cloud.meter, cloud.api, (lambda: Google(cloud),)

    @property
    def store_server(self):
        return self.cloud.gcs

    def storage(self):
        return {"url": "gs://records/team", "endpoint": self.cloud.gcs.url}

    def everything(self):
        return self.cloud.contents()

    def error(self, status):
        return error(status, "rateLimitExceeded" if status == 429 else "backendError", "Try again")

    def changes(self, request):
        return request.method != "GET" and not request.path.endswith(
            ("/token", "getIamPolicy", "Permissions")
        )

    def creates(self, request):
        return request.method in ("POST", "PUT") and self.changes(request)

    def creates_machine(self, request):
        return request.method == "POST" and request.path.endswith("/instances")

    def lose(self, guest):
        self._vm(guest).interrupt()

    def reclaim(self, guest):
        self._vm(guest).preempt()

    def is_starting_one(self):
        return any(vm.status in ("PROVISIONING", "STAGING") for vm in self.cloud.compute.created)

    def kept(self):
        disks = self.cloud.compute.disks
        return {path: disk["name"] for path, disk in disks.items() if tags.KEEP in disk["labels"]}

    def guest_hold_volume(self, guest):
        guest.touch("keep")
        return self._spare(guest, tags.SAVING)

    def guest_release_volume(self, guest):
        (guest.root / "keep").unlink(missing_ok=True)
        return guest.touch("released")

    def guest_keep_volume(self, guest):
        return guest.touch("keep") | self._spare(guest, tags.KEEP)

    def guest_end_bill(self, guest):
        vm = self._vm(guest)
        for _ in range(0 if guest.has("keep") else 100):
            if self._may(vm, "compute.instances.delete", vm.path) and vm.status == "RUNNING":
                vm.resource["disks"][0]["autoDelete"] |= guest.has("released")
                vm.delete(self._account(vm))
                self.stage.sleep(300)
            self.stage.sleep(3)
        guest.power_off()

    def guest_reclaim_noticed(self, guest):
        return self._vm(guest).preempted.is_set()

    def _spare(self, guest, label):
        vm = self._vm(guest)
        if may := self._may(vm, "compute.disks.setLabels", vm.disk_path):
            self.cloud.compute.disks[vm.disk_path]["labels"][label] = "yes"
            vm.resource["disks"][0]["autoDelete"] = False
        return may

    def _may(self, vm, permission, path):
        iam, account = self.cloud.iam, self._account(vm)
        return not self.api_is_down and account in iam.accounts and iam.allows(account, permission, path)

    def _account(self, vm):
        return vm.request["serviceAccounts"][0]["email"]

    def _vm(self, guest):
        return next(vm for vm in reversed(self.cloud.compute.created) if vm.name == guest.name)
