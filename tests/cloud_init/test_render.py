"""The startup script as text. tests/clouds/rig/ boots it."""

import base64
import os
import re
import subprocess
from importlib import resources

import pytest

from dayfly.cloud_init import downloads
from dayfly.cloud_init.render import TIMEOUTS, Boot, Guest, bootstrap
from dayfly.cloud_init.wrap import START_COMMAND, cloud_config, container_variables, systemd_script
from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.spec.model import Location
from dayfly.stacks.prepare.plan import make_plan
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.parameters import Timeouts
from tests import tools
from tests.clouds.rig.launch import GUEST_SH, Launch
from tests.clouds.rig.lint import check_user_data, unpacked

BOOT = Boot(Location(url="s3://bucket/it's {{ a }} $prefix/é"), "job", 1, "0" * 64, 60, "key")
WRAPPERS = pytest.mark.parametrize("wrap", [cloud_config, systemd_script])


def noise(size):
    return base64.b64encode(os.urandom(size)).decode()[:size]


@pytest.mark.slow
@WRAPPERS
def test_a_wrapper_carries_the_bootstrap_unchanged_and_passes_the_linters(wrap):
    script = bootstrap(BOOT, Guest(GUEST_SH, {"token": "a\nDAYFLY_PACKED\n b: #c"}))
    assert wrap(script).isascii()
    assert script in check_user_data(wrap(script))


def test_a_large_job_has_the_user_data_of_a_small_one(minio, workdir):
    large = {"run": f"# {noise(100_000)}", "env": {f"V{n}": noise(200) for n in range(200)}}
    small, large = Launch(minio, {"run": "true"}).script, Launch(minio, large).script
    assert len(small) == len(large)
    assert max(len(wrap(large)) for wrap in (cloud_config, systemd_script)) <= 16_384  # EC2's limit


@pytest.mark.parametrize(("wrap", "limit"), [(cloud_config, 16_384), (systemd_script, 32_768)])
def test_user_data_that_a_cloud_would_refuse_is_an_error(wrap, limit):
    with pytest.raises(UsageError, match=f"{limit:,}"):
        wrap(bootstrap(BOOT, Guest(GUEST_SH, {"token": noise(limit)})))


def test_a_script_for_another_unit_touches_nothing_of_the_usual_one():
    named = re.findall(r"/etc/[\w-]+/bootstrap|[\w-]+\.service", systemd_script("true", unit="second"))
    assert set(named) == {"/etc/second/bootstrap", "second.service"}


@pytest.mark.parametrize("token_bytes", [2000, 4000])
def test_a_container_gets_the_bootstrap_and_a_session_token_within_the_platforms_limits(token_bytes):
    access = {"kind": "keys", "id": noise(20), "secret": noise(40), "token": noise(token_bytes)}
    script = bootstrap(BOOT, Guest(GUEST_SH, access=access, platform=("HOST_",)))
    env = container_variables(script)
    assert unpacked(env) == script
    assert all(re.fullmatch("[A-Za-z0-9+/]{1,4000}", value) for value in env.values())
    assert len(" ".join(START_COMMAND)) < 4048  # the lowest that Vast documents
    check_user_data(script)


def test_a_bootstrap_too_large_for_a_container_is_an_error_and_is_never_cut():
    with pytest.raises(UsageError, match="24,000"):
        container_variables(noise(24_000))


def test_a_download_address_stays_text_and_the_machines_own_wins(monkeypatch):
    address = "https://user:p'$(echo)`w`@mirror.example/simple"
    monkeypatch.setenv("DAYFLY_INDEX_URL", address)
    line = re.search(r"(?m)^.*\|\| DAYFLY_INDEX_URL=.*$", bootstrap(BOOT, Guest(GUEST_SH)))[0]
    command = ["bash", "-uc", f'{line}; printf %s "$DAYFLY_INDEX_URL"']
    assert subprocess.check_output(command, env={}, text=True) == address
    assert subprocess.check_output(command, env={"DAYFLY_INDEX_URL": "own"}, text=True) == "own"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DAYFLY_UV_SHA256", "hush"),
        ("DAYFLY_UV_URL", "user:hush@host/uv"),
        ("DAYFLY_INDEX_URL", "http://a\nhush"),
    ],
)
def test_a_bad_download_setting_stops_a_launch_and_is_not_repeated(name, value, monkeypatch, minio, workdir):
    storage = {"url": f"s3://{minio.new_bucket()}", "endpoint": minio.endpoint}
    plan = make_plan(load({"provider": "digitalocean", "gpu": "H100", "storage": storage, "run": "true"}))
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=name) as refused:
        plan.preflight()
    assert "hush" not in str(refused.value)


def settings_in(script):
    return re.search(r"cat >boot.json <<.*\n(.*)", script)[1]


def test_the_agent_has_its_default_timeouts_unless_the_launcher_sets_some(agent_timeouts, tmp_path):
    file = tmp_path / "boot.json"
    file.write_text(settings_in(bootstrap(BOOT, Guest(GUEST_SH))))
    assert "timeouts" not in file.read_text() and Machine.booted(tmp_path).timeouts == Timeouts()
    agent_timeouts(peer_lost=1.5)
    file.write_text(settings_in(bootstrap(BOOT, Guest(GUEST_SH))))
    assert Machine.booted(tmp_path).timeouts == Timeouts(peer_lost=1.5)


@pytest.mark.parametrize("value", ["1", "{", '{"peer_lost": "soon"}', '{"peer_lost": 0}'])
def test_timeouts_that_are_not_seconds_are_an_error(monkeypatch, value):
    monkeypatch.setenv(TIMEOUTS, value)
    with pytest.raises(UsageError) as refused:
        bootstrap(BOOT, Guest(GUEST_SH))
    assert refused.value.where == TIMEOUTS


def test_the_agent_gets_the_versions_that_are_tested():
    """After a change to constraints.txt, run `python -m tests.clouds.rig.pins`."""
    tested = (tools.ROOT / "constraints.txt").read_text().lower().replace("_", "-").split()
    lines = resources.files(downloads.__package__).joinpath("agent-requirements.txt").read_text().splitlines()
    assert lines
    assert [line for line in lines if line.split()[0] not in tested] == []


def test_the_agents_scripts_pass_shellcheck():
    scripts = list((tools.ROOT / "trainer/agent").rglob("*.sh"))
    assert scripts
    for script in scripts:
        check_user_data(script.read_text())
