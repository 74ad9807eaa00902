"""`dayfly setup`: a bucket in a small stack of its own, which no run's teardown touches."""

import dataclasses
import json
import secrets

from dayfly.components import registry
from dayfly.components.model import BucketRequest
from dayfly.home import home, write_private
from dayfly.record import stores
from dayfly.spec import load
from dayfly.stacks.engine import backend, driver
from dayfly.stacks.prepare import policy
from dayfly.stacks.reporter import Reporter


class Setup:
    def __init__(self, provider: str, bucket: str | None, region: str | None, kms_key: str | None) -> None:
        self.provider = registry.launchable(provider)
        # Remembered, so that repeating the command, also after a failure, makes no second bucket.
        self._saved_request = home() / "buckets" / f"{provider}.json"
        earlier = json.loads(self._saved_request.read_text()) if self._saved_request.exists() else {}
        if bucket not in (None, earlier.get("name")) or region not in (None, earlier.get("region")):
            earlier = {}
        name = bucket or earlier.get("name") or f"dayfly-{secrets.token_hex(5)}"
        request = BucketRequest(name, region or earlier.get("region"), kms_key or earlier.get("kms_key"))
        self.location = self.provider.storage().plan_bucket(request)
        policy.check_bucket(load.policies(), provider, self.location)
        self.request = dataclasses.replace(request, region=self.location.region)

    def create(self, reporter: Reporter) -> None:
        name, request = self.provider.traits.name, dataclasses.asdict(self.request)
        owner = backend.new_owner("dayfly-setup", f"{name}-{self.request.name}", self.request.name)
        write_private(self._saved_request, json.dumps(request))
        reporter.busy(f"creating {self.location.url}")
        driver.Engine(owner, {"provider": name, "bucket": request}, plugins=True, reporter=reporter).up()
        stores.save_default(self.location)
