"""Loopback webhooks that follow Slack's and Discord's rules, and some that misbehave."""

import contextlib
import html
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "q7Zr2Kx9VbN4mTe1"


def slack(body, headers):
    """The status, and what a reader sees and whom it pings."""
    if not isinstance(text := body.get("text"), str) or not text:
        return 400, None, None  # no_text
    pings = re.findall(r"<[!@][^>]*>", text)
    if body.get("link_names") or body.get("parse") == "full":
        pings += re.findall(r"@\w+", text)
    return 200, html.unescape(re.sub(r"<[^>|]*\|([^>]*)>", r"\1", text[:40_000])), pings


def discord(body, headers):
    if re.match("Python-urllib|$", headers.get("User-Agent", "")):
        return 403, None, None  # Cloudflare's error 1010
    content, allowed = body.get("content"), body.get("allowed_mentions", {"parse": ["everyone", "users"]})
    if not content or len(content) > 2000 or not isinstance(allowed, dict) or body.get("flags", 0) & ~0x9004:
        return 400, None, None
    pings = re.findall(r"@everyone|@here|<@[!&]?\d+>", content) if allowed.get("parse") else []
    return 204, re.sub(r"\[([^]]*)\]\(https?://[^)]*\)", r"\1", content), pings


class Webhook:
    """`first` has what to do with the first requests: a status with headers, "hang", "drip" or "close"."""

    def __init__(self, vendor=slack):
        self.vendor, self.first = vendor, []
        self.requests, self.bodies, self.shown, self.pings = [], [], [], []
        self.closing = threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.webhook = self
        self.address = f"http://127.0.0.1:{self.server.server_port}/services/T0/B0/{TOKEN}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    @property
    def statuses(self):
        return [body["status"] for body in self.bodies]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook = self.server.webhook
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = webhook.first.pop(0) if webhook.first else None
        webhook.requests.append(self.headers)
        if fault == "hang":
            webhook.closing.wait()
        elif fault == "drip":
            with contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not webhook.closing.wait(0.02):
                    self.wfile.write(b"x")
        elif isinstance(fault, tuple):
            self._answer(*fault)
        elif fault is None:
            body = json.loads(data) if self.headers["Content-Type"] == "application/json" else {}
            status, shown, pings = webhook.vendor(body, self.headers)
            if shown:
                webhook.shown.append(shown)
                webhook.pings += pings
                webhook.bodies.append(body)
            self._answer(status)

    do_GET = do_POST

    def _answer(self, status, headers=()):
        self.send_response(status)
        for header in (*dict(headers).items(), ("Content-Length", "0")):
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass
