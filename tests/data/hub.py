"""A Hugging Face hub on loopback. Its errors are those that huggingface_hub's own client tells apart."""

import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
READER, STRANGER = "hf_reader", "hf_stranger"  # both valid; only the first was granted anything
_INFO = re.compile(r"/api/(?:models/)?((?:datasets/)?[^/]+/[^/]+)(?:/revision/([^/]+))?")
_FILE = re.compile(r"/(.+?)/resolve/([^/]+)/(.+)")


@dataclass
class Repository:
    files: dict
    access: str = "public"  # or gated, or private
    card: dict = field(default_factory=dict)
    sizes: dict = field(default_factory=dict)  # of files whose contents are left out


@dataclass
class Hub:
    url: str = ""
    repositories: dict = field(default_factory=dict)  # by `owner/name` or `datasets/owner/name`
    requests: list = field(default_factory=list)  # method, path and token
    failure: int | None = None  # the status of a proxy in front of it

    def model(self, name, config, access="public", files=("model.safetensors", "tokenizer.json"), **card):
        """`files` may give their sizes."""
        sizes = files if isinstance(files, dict) else dict.fromkeys(files, 1)
        described = {} if config is None else {"config.json": json.dumps(config).encode()}
        self.repositories[name] = Repository(dict.fromkeys(files, b"?") | described, access, card, sizes)

    def answer(self, path, token, query=""):
        def error(status, code, message):
            return status, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}), b""

        if self.failure:
            return self.failure, {}, b"<html>"
        asked = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        found, is_known = asked and self.repositories.get(asked[1]), token in (READER, STRANGER)
        if not found or (found.access == "private" and token != READER):
            if is_known:
                return error(404, "RepoNotFound", "Repository not found")
            said = "Invalid credentials in Authorization header" if token else "Invalid username or password."
            return error(401, None, said)
        if asked[2] not in (None, "main", COMMIT):
            return error(404, "RevisionNotFound", "Invalid rev id")
        if asked.re is _INFO:
            siblings = [{"rfilename": name} for name in found.files]
            for one in siblings if "blobs=true" in query.lower() else ():
                one["size"] = found.sizes.get(one["rfilename"], len(found.files[one["rfilename"]]))
            info = {"id": asked[1].removeprefix("datasets/"), "sha": COMMIT, "siblings": siblings}
            return 200, {}, json.dumps(info | {"cardData": found.card}).encode()
        if found.access == "gated" and token != READER:
            return error(403 if is_known else 401, "GatedRepo", "Access is restricted.")
        if asked[3] not in found.files:
            return error(404, "EntryNotFound", "Entry not found")
        body = found.files[asked[3]]
        return 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body


@contextlib.contextmanager
def serve():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            hub.requests.append((self.command, path, token))
            status, headers, body = hub.answer(path, token, urlsplit(self.path).query)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
