"""The servers through which the second tier watches: a front for MinIO, and the jobs' line to the witness."""

import contextlib
import http.client
import json
import socketserver
import threading

from tests.clouds.kit.server import Response, Server

_OWN_HEADERS = ("date", "server", "connection", "transfer-encoding")


def front_for(minio):
    """A `Server`, so that it can fail on demand. The Host header passes, since it is signed."""
    server = Server()

    @server.route("*", "/{path*}")
    def forward(request, path):
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _OWN_HEADERS}
        with contextlib.closing(http.client.HTTPConnection(minio.endpoint.removeprefix("http://"))) as behind:
            target = f"{request.path}?{request.query_string}".removesuffix("?")
            try:
                behind.request(request.method, target, request.body, headers)
                answer = behind.getresponse()
                passed = {
                    name: value for name, value in answer.getheaders() if name.lower() not in _OWN_HEADERS
                }
                return Response(answer.status, answer.read(), passed)
            except (OSError, http.client.HTTPException):  # such as the half request of a killed client
                return Response(502)

    return server


@contextlib.contextmanager
def line_for_jobs(stage):
    """Gives its port."""

    class Job(socketserver.StreamRequestHandler):
        def handle(self):
            lines = (json.loads(line) for line in self.rfile if line.endswith(b"\n"))
            if not (first := next(lines, None)):
                return
            life = stage.witness.started(*first)
            stage.log(f"the job starts from step {stage.plan.step_of(life.found)}")
            stage.happened("job")
            with contextlib.suppress(OSError):
                self.wfile.write(b"\n")
                for told in lines:
                    if len(told) == 1:
                        (life.code,) = told
                    else:
                        stage.witness.saw(life, *told)
            life.ended = stage.now()
            stage.happened("saving")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Job) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
