"""A proxy before MinIO, which sees from outside what is sent to the store."""

import contextlib
import http.client
from collections.abc import Iterator

from tests import minio
from tests.clouds.kit.server import Request, Response, Server


@contextlib.contextmanager
def before(store: minio.Minio) -> Iterator[Server]:
    with Server() as proxy:
        proxy.route("*", "/{path*}", lambda request, path: _forward(store, request))
        yield proxy


def _forward(store: minio.Minio, request: Request) -> Response:
    body, request.body = request.body, b""  # the server keeps its requests, and these add up to gigabytes
    request.headers["Body-Bytes"] = str(len(body))
    with contextlib.closing(http.client.HTTPConnection(store.endpoint.removeprefix("http://"))) as link:
        link.request(request.method, f"{request.path}?{request.query_string}", body, dict(request.headers))
        answer = link.getresponse()
        return Response(answer.status, answer.read(), dict(answer.getheaders()))


def body_bytes(request: Request) -> int:
    return int(request.headers.get("Body-Bytes", 0))
