"""Large artifacts and a slow store, on MinIO."""

import contextlib
import hashlib
import http.client
import re
import shutil
import time
from pathlib import Path

import psutil
import pytest

from dayfly.components.local.inventory import MARK
from tests.clouds.kit.server import Response, Server
from tests.harness import Rehearsal, dayfly, start_dayfly

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
MB = 2**20


@pytest.fixture
def proxy(minio):
    """MinIO, slow to take an artifact, with no digest for its ETag, and wrong when first read back."""
    with Server() as server:
        server.corrupted = 0

        @server.route("*", "/{path*}")
        def forward(request, path):
            if request.method == "PUT" and "/artifacts/" in path:
                time.sleep(1)
            with contextlib.closing(
                http.client.HTTPConnection(minio.endpoint.removeprefix("http://"))
            ) as link:
                link.request(
                    request.method,
                    f"{request.path}?{request.query_string}",
                    request.body,
                    dict(request.headers),
                )
                answer = link.getresponse()
                body = answer.read()
            if request.method == "POST":
                body = re.sub(rb"[0-9a-f]{32}(?=-\d+(&|\"))", b"0" * 32, body)
            if request.method == "GET" and "/artifacts/" in path and not server.corrupted:
                server.corrupted, body = 1, bytes(len(body))
            return Response(answer.status, body, dict(answer.getheaders()))

        yield server


def test_a_job_that_exits_at_once_is_torn_down_only_after_its_output_is_verified(minio, proxy, home):
    bucket = minio.new_bucket()
    run = f"head -c {30 * MB} /dev/urandom | tee $DAYFLY_OUTPUT_DIR/big | sha256sum"
    job = Rehearsal(
        {"provider": "local", "run": run, "storage": {"url": f"s3://{bucket}", "endpoint": proxy.url}}
    )
    (artifact,) = job.watch().artifacts
    stored = minio.client().get_object(Bucket=bucket, Key=artifact.url.split("/", 3)[3])["Body"].read()
    assert hashlib.sha256(stored).hexdigest() == artifact.sha256 == job.log().split()[0]
    assert "does not hold what was uploaded; trying again" in job.log()
    assert not list(home.glob("machines/*"))


@pytest.mark.engine
@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_launcher_and_agent_stay_under_300_mb_with_an_artifact_of_a_gigabyte(
    minio, workdir, home, tmp_path, kind
):
    storage = (
        f"{{url: s3://{minio.new_bucket()}, endpoint: {minio.endpoint}}}" if kind == "s3" else "../store"
    )
    run = "cd $DAYFLY_OUTPUT_DIR; truncate -s 1G big; truncate -s 60M a b c; truncate -s 7M {1..12}"
    run += "; cd $DAYFLY_CHECKPOINT_DIR; truncate -s 400M model; sleep 3"
    (workdir / "job.yaml").write_text(f"provider: local\nstorage: {storage}\nrun: {run}")
    launcher = start_dayfly("run", "job.yaml", "--yes", "--stack", "big", "--output", tmp_path / "out")
    peaks = {"launcher": 0, "agent": 0}
    while launcher.poll() is None:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError, StopIteration):
                is_agent = "dayfly.trainer.agent" in process.cmdline() and str(home) in process.environ().get(
                    MARK, ""
                )
                if is_agent or process.pid == launcher.pid:
                    peaks["agent" if is_agent else "launcher"] = peak_mb(process.pid)
        time.sleep(0.1)
    print(peaks)
    assert launcher.returncode == 0, launcher.communicate()
    assert (tmp_path / "out" / "big").stat().st_size == 1024 * MB
    assert all(20 < peak < 300 for peak in peaks.values()), peaks
    assert dayfly("status", "big", "--json").json["snapshots"][-1]["bytes"] == (1024 + 180 + 84 + 400) * MB
    shutil.rmtree(tmp_path / "out")
    dayfly("rm", "big")


def peak_mb(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) // 1024
