"""Vast.ai's API and hosts, after its OpenAPI file, its manual and its own client."""

import itertools
import json
import math
import secrets
import threading
import time
from dataclasses import dataclass, field

from tests.clouds.kit.meter import Meter
from tests.clouds.kit.server import Response, Server
from tests.clouds.vast import market

TOO_LONG = "error 400/3471: Invalid args: len(image) > 1024, or len(args) > 16384, or len(label) > 256"


def error(status, code, message, **more):
    return Response(status, {"success": False, "error": code, "msg": message, **more})


@dataclass
class Instance:
    id: int
    account: int
    ask: dict
    body: dict  # of its create
    start_date: float
    key: str = field(default_factory=lambda: secrets.token_hex(32))
    actual_status: str | None = None
    intended_status: str = "running"
    status_msg: str | None = None
    disk_usage: float = -1  # GB, once its host has reported it
    guests: list = field(default_factory=list)  # one for each start of its container

    @property
    def gpu_rate(self):
        return self.body.get("price") or self.ask["dph_base"]

    @property
    def disk_rate(self):
        return market.disk_rate(self.ask, self.body.get("disk", 8))

    def row(self):
        shown = ("machine_id", "gpu_name", "num_gpus", "geolocation", "min_bid")
        return {name: self.ask[name] for name in shown} | {
            "id": self.id,
            "label": self.body.get("label"),
            "actual_status": self.actual_status,
            **dict.fromkeys(("intended_status", "cur_state", "next_state"), self.intended_status),
            "status_msg": self.status_msg and f"{self.status_msg}\n",
            "is_bid": bool(self.body.get("price")),
            "dph_base": self.gpu_rate,
            "dph_total": self.gpu_rate + self.disk_rate,
            "start_date": self.start_date,
            "disk_space": self.body.get("disk", 8),
            "disk_usage": self.disk_usage,
            "image_uuid": self.body["image"],
            "image_args": self.body.get("args"),
            "onstart": self.body.get("onstart"),
            "extra_env": list(self.body.get("env", {}).items()),
        }


class Vast:
    """`key` opens the first account. `asks` are for sale, `live` instances exist, and `ever` has them all.

    An ask with `fails=(status, message)` never gets its container further than that status.
    """

    def __init__(self, booter, clock=time.time):
        self.booter, self.clock, self.meter = booter, clock, Meter(clock)
        self.asks, self.live, self.ever, self.keys = [], {}, [], {}
        self.credit, self.search_rows_left = 100.0, math.inf
        self.gap = 0  # the least seconds between two calls of one endpoint
        self.instance_keys_destroy = True
        self.image_user = "root"  # the image's USER, which a create's `user` overrides
        self.before_rent = lambda ask: None  # the market moves between a search and a rent
        self.on_copy = lambda source, source_path, destination, destination_path: None
        self._ids, self._last_calls, self._lock = itertools.count(1001), {}, threading.RLock()
        self.key = self.new_key(account=1)
        for changes in market.STOCK:
            self.add(**changes)
        self.server = Server()
        self.url = self.server.url
        for method, path, handler in (
            ("GET", "/api/v0/users/current", self._user),
            ("GET", "/api/v0/users/current/", self._user),
            ("POST", "/api/v0/bundles/", self._search),
            ("PUT", "/api/v0/asks/{id}/", self._rent),
            ("GET", "/api/v1/instances/", self._list),
            ("GET", "/api/v0/instances/{id}/", self._show),
            ("PUT", "/api/v0/instances/{id}/", self._change),
            ("DELETE", "/api/v0/instances/{id}/", self._destroy),
            ("PUT", "/api/v0/commands/copy_direct/", self._copy),
        ):
            self.server.route(method, path, self._guarded(handler))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for instance in self.ever:
            self._halt(instance, "exited")
        self.server.close()

    def new_key(self, account, writes=True):
        key = secrets.token_hex(32)
        self.keys[key] = account, writes
        return key

    def add(self, **changes):
        number = next(self._ids)
        ask = market.HOST | {"id": number, "machine_id": number + 50_000} | changes
        self.asks.append({"min_bid": ask["dph_base"] / 2} | ask)
        return self.asks[-1]

    def only(self):
        (instance,) = self.ever
        return instance

    def destroy(self, instance):
        with self._lock:
            self.live.pop(instance.id, None)
            self._halt(instance, "exited")
            self.meter.stop(str(instance.id))
            instance.ask["rented"] = False

    def stop(self, instance):
        """Its disk bills on."""
        with self._lock:
            instance.intended_status = "stopped"
            self._halt(instance, "exited")

    def outbid(self, instance):
        instance.ask["min_bid"] = instance.gpu_rate * 3
        self.stop(instance)

    def crash(self, instance):
        with self._lock:
            instance.guests[-1].kill()
            self._run(instance)

    def go_offline(self, instance):
        self._halt(instance, "offline")

    def start(self, instance):
        """As after its create, or when its bid wins again."""
        with self._lock:
            instance.intended_status = "running"
            if fails := instance.ask.get("fails"):
                instance.actual_status, instance.status_msg = fails
            elif instance.actual_status != "running":
                instance.actual_status = "running"
                self.meter.start(str(instance.id), instance.gpu_rate)
                self._run(instance)

    def _run(self, instance):
        """Also after each exit: that does not end a rental."""
        with self._lock:
            body = instance.body
            if instance.actual_status == "running" and body.get("runtype") == "args":
                own = {
                    "CONTAINER_ID": str(instance.id),
                    "CONTAINER_API_KEY": instance.key,
                    "VAST_CONTAINERLABEL": f"C.{instance.id}",
                }
                command = [*filter(None, [body.get("onstart")]), *body.get("args", [])]
                if (user := body.get("user") or self.image_user) != "root":
                    command = ["setpriv", f"--reuid={user}", *command]
                env, name = body.get("env", {}) | own, f"vast-{instance.id}"
                instance.guests.append(
                    self.booter.run_container(name, command, env, lambda: self._run(instance))
                )

    def _halt(self, instance, status):
        with self._lock:
            instance.actual_status = status
            self.meter.stop(str(instance.id), "compute")
            for guest in instance.guests:
                guest.kill()

    def _guarded(self, handler):
        def guarded(request, **names):
            with self._lock:
                key = request.headers.get("Authorization", "").removeprefix("Bearer ")
                account = self._account(key, handler, names.get("id"))
                last, now = self._last_calls.get((key, handler), -math.inf), time.monotonic()
                if now - last < self.gap:
                    return Response(429, f"API requests too frequent endpoint threshold={self.gap}")
                self._last_calls[key, handler] = now
                return handler(request, account, **{name: int(text) for name, text in names.items()})

        return guarded

    def _account(self, key, handler, id):
        if key in self.keys:
            account, writes = self.keys[key]
            if writes or handler not in (self._rent, self._change, self._destroy, self._copy):
                return account
            raise error(401, "auth_error", "Your key lacks the api.instance route access")
        allowed = [self._show, self._change, *([self._destroy] if self.instance_keys_destroy else [])]
        for instance in self.live.values():
            if (instance.key, str(instance.id)) == (key, id) and handler in allowed:
                return instance.account
        raise error(404 if handler == self._search else 401, "auth_error", "Invalid user key")

    def _user(self, request, account):
        credit = self.credit - float(self.meter.total())
        return {"id": account, "balance": 0, "credit": credit, "api_key": "the-accounts-first-key"}

    def _search(self, request, account):
        if self.search_rows_left <= 0:
            return error(429, "search_quota_exceeded", "Daily search quota exceeded")
        try:
            rows = market.search(self.asks, request.json())
        except KeyError as unknown:
            return error(400, "invalid_request", f"{unknown} is not a valid search key")
        self.search_rows_left -= len(rows)
        return {"offers": rows}

    def _rent(self, request, account, id):
        body, ask = request.json(), next((ask for ask in self.asks if ask["id"] == id), None)
        self.before_rent(ask)
        command = json.dumps([body.get("onstart"), body.get("args")])
        if len(body.get("image") or "") > 1024 or len(command) > 16384 or len(body.get("label") or "") > 256:
            return error(400, "invalid_args", TOO_LONG)
        if not body.get("image") or not isinstance(body.get("env", {}), dict):
            return error(400, "invalid_args", "error 400/3467: Invalid args")
        if body.get("price") is not None and not 0.001 <= body["price"] <= 128:
            return error(400, "invalid_price", "Invalid price")
        if self.credit <= 0:
            return error(400, "insufficient_credit", "Your account lacks credit; see the billing page.")
        if ask not in self.asks:  # the spec says 404, but users report this
            return error(
                400, "invalid_args", f"error 404/3603: no_such_ask {id} is not available.", ask_id=id
            )
        if ask["rented"]:
            return error(410, "no_such_ask", f"error 410/3907: ask {id} is no longer available.", ask_id=id)
        instance = Instance(next(self._ids), account, ask, body, self.clock())
        self.live[instance.id] = instance
        self.ever.append(instance)
        self.meter.start(str(instance.id), instance.disk_rate, kind="volume")
        if body.get("price") and body["price"] < ask["min_bid"]:
            instance.intended_status = "stopped"
            return {"success": False, "new_contract": instance.id}
        ask["rented"] = True
        self.start(instance)
        return {"success": True, "new_contract": instance.id, "instance_api_key": instance.key}

    def _list(self, request, account):
        filters, limit = json.loads(request.query.get("select_filters", "{}")), request.query.get("limit", 25)
        rows = [one.row() for one in self.live.values() if one.account == account]
        rows = [row for row in rows if market.matches(row, filters)]
        rest = [row for row in rows if row["id"] > int(request.query.get("after_token", "0"), 16)]
        page = rest[: min(int(limit), 25)]
        return {
            "success": True,
            "instances": page,
            "instances_found": len(page),
            "total_instances": len(rows),
            "next_token": f"{page[-1]['id']:x}" if len(rest) > len(page) else None,
        }

    def _show(self, request, account, id):
        instance = self.live.get(id)
        return {"instances": instance.row() if instance and instance.account == account else None}

    def _change(self, request, account, id):
        instance, body = self._own(account, id), request.json()
        if "state" in body:
            {"stopped": self.stop, "running": self.start}[body["state"]](instance)
        elif len(body["label"]) > 1024:
            return error(400, "invalid_args", "label too long")
        else:
            instance.body = instance.body | {"label": body["label"]}
        return {"success": True}

    def _copy(self, request, account):
        """It answers at once. The source may be stopped, but both must have a container."""
        body = request.json()
        source, destination = (self._own(account, int(body[end])) for end in ("src_id", "dst_id"))
        if not (source.guests and destination.guests):
            return error(400, "invalid_args", "Invalid src_id or dst_id")
        self.on_copy(source, body["src_path"], destination, body["dst_path"])
        return {"success": True}

    def _destroy(self, request, account, id):
        self.destroy(self._own(account, id))
        return {"success": True}

    def _own(self, account, id):
        if id not in self.live or self.live[id].account != account:
            raise error(404, "no_such_instance", f"Instance {id} not found.")
        return self.live[id]
