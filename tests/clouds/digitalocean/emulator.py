"""One DigitalOcean team, behind the public API on loopback.

Routes, bodies and scopes follow DigitalOcean's OpenAPI description. The refusals that dayfly reads (size,
limits, ssh key, pending event, attached volume) have the wording that users report; the others are made up.
"""

import time
import uuid

from tests.clouds.digitalocean import sizes
from tests.clouds.digitalocean.droplets import Droplets
from tests.clouds.digitalocean.resources import Firewalls, SshKeys, Tags, Volumes
from tests.clouds.digitalocean.spaces import SpacesKeys
from tests.clouds.digitalocean.wire import Api, found, problem, stamp
from tests.clouds.kit.meter import Meter
from tests.clouds.kit.server import Server


class DigitalOcean:
    def __init__(self, booter, minio=None, clock=time.time):
        self.booter, self.minio = booter, minio
        self.server, self.meter = Server(), Meter(clock)
        self.api = Api(self.server, clock)
        self.token = self.api.new_token()
        self.status, self.team = "active", {"uuid": str(uuid.uuid4()), "name": "Training"}
        self.foreign_tokens = set()  # of another team, as far as /v2/account tells
        self.guest_env = {}
        self.sizes, self.images = sizes.listing(), set(sizes.IMAGES)
        self.actions = []
        self.region_features = ["backups", "ipv6", "metadata", "install_agent", "storage", "image_transfer"]
        self.vpcs = {}  # id: region
        self.buckets = {}  # name: the settings that MinIO cannot hold
        self.droplets, self.volumes, self.tags = Droplets(self), Volumes(self), Tags(self)
        self.firewalls, self.keys, self.spaces_keys = Firewalls(self), SshKeys(self), SpacesKeys(self)
        self.api.route("GET", "account", "account:read", self._account)
        self.api.route("GET", "actions", "actions:read", self._actions)
        self.api.route("GET", "sizes", "sizes:read regions:read", self._sizes)
        self.api.route("GET", "regions", "regions:read", self._regions)
        self.api.route("GET", "images/{id}", "image:read", self._image)
        self.api.route("GET", "vpcs/{id}", "vpc:read", self._vpc)

    @property
    def url(self):
        return self.server.url

    def fault(self, method, path, status, message="Unexpected server-side error", **how):
        """An error in DigitalOcean's form. See `Server.fault`."""
        return self.server.fault(method, path, status, problem(status, message), **how)

    def log_action(self, type, id, resource_type="droplet", status="completed"):
        at = stamp(self.api.clock())
        about = {"type": type, "status": status, "resource_id": id, "resource_type": resource_type}
        self.actions.append({"id": len(self.actions) + 1, "started_at": at, "completed_at": at} | about)

    def contents(self):
        """The names of all that is in the team, by kind. Empty when it holds nothing."""
        names = {
            "droplets": [droplet.request["name"] for droplet in self.droplets.live.values()],
            **{
                kind: [thing["name"] for thing in getattr(self, kind).live.values()]
                for kind in ("volumes", "firewalls", "keys", "tags")
            },
        }
        return {kind: sorted(found) for kind, found in names.items() if found}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for droplet in list(self.droplets.live.values()):
            self.droplets.destroy(droplet)
        self.server.close()

    def _account(self, request):
        account = {"status": self.status, "status_message": "", "droplet_limit": self.droplets.limit}
        foreign = any(token in request.headers["Authorization"] for token in self.foreign_tokens)
        team = {"uuid": "another", "name": "Web"} if foreign else self.team
        return {"account": account | {"email_verified": True, "team": team}}

    def _actions(self, request):
        """Their order is not documented, nor that a spot reclaim is among them."""
        return self.api.page(request, "actions", reversed(self.actions))

    def _sizes(self, request):
        return self.api.page(request, "sizes", self.sizes.values())

    def _regions(self, request):
        features = self.region_features
        return self.api.page(
            request, "regions", ({"slug": one, "features": features} for one in sizes.REGIONS)
        )

    def _image(self, request, id):
        found(dict.fromkeys(self.images), id)
        return {"image": {"slug": id, "status": "available", "regions": sizes.REGIONS}}

    def _vpc(self, request, id):
        return {"vpc": {"id": id, "region": found(self.vpcs, id)}}
