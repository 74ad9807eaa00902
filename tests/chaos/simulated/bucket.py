"""What `Store` asks of obstore, in memory and by the virtual clock."""

import contextlib
import re
from datetime import UTC, datetime
from types import SimpleNamespace

from obstore import exceptions

RETRY_SECONDS = 10  # about how long obstore retries a request
_OF_A_SNAPSHOT = re.compile(r"/attempts/[\d*]+/(checkpoints/|snapshots\.)")


class Bucket:
    def __init__(self, stage, snapshot_seconds):
        self.stage, self.snapshot_seconds, self.objects = stage, snapshot_seconds, {}
        self.troubles = []

    def head(self, key):
        with self._request():
            return self._meta(key)

    def get(self, key):
        with self._request(key=key):
            meta, data = self._meta(key), self.objects[key][0]
            return SimpleNamespace(meta=meta, bytes=lambda: data)

    def get_range(self, key, start, end):
        return self.get(key).bytes()[start:end]

    def put(self, key, data, mode=None, **_):
        data = data if isinstance(data, bytes) else b"".join(data)
        with self._request("put", key):
            if mode == "create" and key in self.objects:
                raise exceptions.AlreadyExistsError(key)
            self.objects[key] = data, datetime.fromtimestamp(int(self.stage.now()), UTC)
            self.stage.witness.stored(key, data)
            return self._meta(key)

    def delete(self, key):
        # dayfly drops snapshots' objects in the order of a set, which must not show in a seed's story.
        with self._request("delete", re.sub(r"(?s)/\d+/checkpoints/.*", "/*/checkpoints/*", key)):
            self.objects.pop(key, None)
            self.stage.witness.deleted(key)

    def list(self, prefix, **_):
        with self._request():
            return [[self._meta(key) for key in self._under(prefix)]]

    def list_with_delimiter(self, prefix):
        with self._request():
            below = [key.removeprefix(f"{prefix}/").partition("/") for key in self._under(prefix)]
            return {"common_prefixes": sorted({f"{prefix}/{name}" for name, more, _ in below if more})}

    def _under(self, prefix):
        return sorted(key for key in self.objects if not prefix or key.startswith(f"{prefix}/"))

    def _meta(self, key):
        if key not in self.objects:
            raise FileNotFoundError(key)
        data, modified = self.objects[key]
        return {"path": key, "size": len(data), "last_modified": modified, "e_tag": str(hash(data))}

    @contextlib.contextmanager
    def _request(self, write=None, key=None):
        scheduler = self.stage.scheduler
        give_up = scheduler.now + RETRY_SECONDS
        while (trouble := self._trouble(write)) and not trouble.after:
            scheduler.sleep(2.5)
            if scheduler.now >= give_up:
                self.stage.log(f"store fails {write or 'a read'} {key or ''}")
                raise exceptions.GenericError("the store is failing")
        is_of_snapshot, began = _OF_A_SNAPSHOT.search(key or ""), scheduler.now
        with self.stage.call(self.snapshot_seconds if is_of_snapshot else 0.03, counts=bool(write)):
            yield
            if write and not key.endswith("heartbeat.json") and "leases/" not in key:
                scheduler.stir()
                self.stage.log(f"store {write} {key.partition('/')[2]}")
        if is_of_snapshot:
            self.stage.witness.uploads.append((began, scheduler.now))
        if trouble:
            scheduler.sleep(RETRY_SECONDS)
            raise exceptions.GenericError("the store's answer was lost")

    def _trouble(self, write):
        on_machine = self.stage.scheduler.current.process.kind == "machine"
        return next((one for one in self.troubles if one.strikes(write == "put", on_machine)), None)
