"""The bootstrap as process 1 of a container, on an image without curl, as container platforms run it."""

import ssl
import subprocess

import pytest

from dayfly.cloud_init.render import Guest, template
from tests.clouds.kit.server import Server
from tests.clouds.rig.launch import Launch
from tests.harness import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
GUEST_SH = """
end_bill() { [[ $(api_call POST "$api/end/${HOST_ID:-}" "${HOST_KEY:-}" '{"a": 1}') == *ended*200 ]]; }
reclaim_noticed() { return 1; }
"""
IMAGE = {
    "PATH": "/opt/image/bin:/usr/sbin:/usr/bin",
    "PYTHONPATH": "/opt/image/lib",
    "HOST_ID": "7",
    "HOST_KEY": "the-platforms-key",
}


class Platform(Server):
    def __init__(self, booter):
        super().__init__()
        self.booter = booter
        booter.missing = ["/usr/bin/curl"]
        booter.files["/opt/image/lib/json.py"] = "raise SystemExit('not for the agent')"
        self.route("POST", "/end/7", lambda request: "ended")

    def start(self, run, **more):
        guest = Guest(GUEST_SH, {"api": self.url}, platform=("HOST_",))
        return run.as_container(self.booter, guest, IMAGE, **more)

    def speak_tls(self, context):
        accept = self._http.socket.accept

        def accept_with_tls():
            connection, address = accept()
            return context.wrap_socket(connection, server_side=True), address

        self._http.get_request = accept_with_tls

    def endings(self):
        return [(request.headers["Authorization"], request.json()) for request in self.seen("POST")]


@pytest.fixture
def platform(booter):
    with Platform(booter) as server:
        yield server


def test_a_job_runs_in_the_image_itself_and_no_restart_runs_it_again(booter, platform, minio):
    booter.files["/opt/image/bin/python"] = "#!/bin/sh\necho the python of the image, with $PYTHONPATH"
    script = (
        "python; echo files $(ulimit -n); env >$DAYFLY_OUTPUT_DIR/env; ps -eww -o args >$DAYFLY_OUTPUT_DIR/ps"
    )
    run = Launch(minio, {"image": "pytorch/pytorch", "run": script}, gpu=None)
    platform.start(run).wait()
    assert run.result.status == "succeeded", run.log()
    assert "the python of the image, with /opt/image/lib\nfiles 4096\n" in run.log()
    assert f"PATH={IMAGE['PATH']}" in run.artifact("env").decode().splitlines()
    for hidden in (b"HOST_", b"the-platforms-key", b"DAYFLY_BOOT", b"H4sI"):
        assert hidden not in run.artifact("env") + run.artifact("ps")
    result = run.result
    for fresh_disk, said in ((False, "was restarted"), (True, "has already run")):
        again = platform.start(run, fresh_disk=fresh_disk)
        again.wait()
        assert said in again.console()
    assert (run.result, run.log().count("the python of the image")) == (result, 1)
    assert platform.endings() == [("Bearer the-platforms-key", {"a": 1})] * 3


def test_a_cold_container_gets_curl_and_its_job_saves_on_sigterm(
    booter, platform, minio, mirror, monkeypatch
):
    booter.cold(mirror, monkeypatch)
    booter.files["/opt/curl"] = (booter.base / "usr/bin/curl").read_bytes()
    # The guest's own apt believes that curl is there.
    booter.files["/opt/image/bin/apt-get"] = (
        "#!/bin/bash\n[[ $* != *install*curl* ]] || install /opt/curl /usr/bin/curl"
    )
    script = "trap 'which python >$DAYFLY_OUTPUT_DIR/saved; exit' TERM; echo training; sleep 1000 & wait"
    run = Launch(minio, {"run": script}, gpu=None)
    container = platform.start(run)
    run.wait_for("training")
    container.shutdown()
    container.wait()
    assert run.result.reason == "provider_reclaimed"
    assert run.artifact("saved") == b"/var/lib/dayfly/venv/bin/python\n"
    assert platform.endings() == [("Bearer the-platforms-key", {"a": 1})]


def test_a_container_whose_install_hangs_ends_its_bill_at_the_deadline(booter, platform, minio):
    del booter.env["DAYFLY_AGENT_PYTHON"]
    booter.files["/opt/image/bin/apt-get"] = "#!/bin/sh\nsleep 1000"
    container = platform.start(Launch(minio, {"run": "true"}, life=2))
    container.wait_for("the deadline has passed")
    assert wait_for(platform.endings) == [("Bearer the-platforms-key", {"a": 1})]


def test_without_curl_a_key_goes_over_tls_only_to_the_host_that_was_named(booter, platform, tmp_path):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    platform.speak_tls(tls)
    booter.files["/opt/trusted.pem"] = certificate.read_bytes()
    functions = template("container.sh.j2").render(guest=Guest("", platform=("HOST_",)))
    calls = f"""
call() {{ echo "$1: $(api_call POST "https://$2:{platform.port}/end/7" "$1" '{{}}' | tail -n 1)"; }}
call untrusted localhost
export SSL_CERT_FILE=/opt/trusted.pem
call misnamed guest
call trusted localhost
"""
    container = booter.run_container("container", ["bash", "-c", f"root=/tmp\n{functions}{calls}"])
    container.wait()
    assert container.console().split() == ["untrusted:", "000", "misnamed:", "000", "trusted:", "200"]
    assert platform.endings() == [("Bearer trusted", {})]
