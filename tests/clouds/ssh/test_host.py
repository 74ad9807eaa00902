"""What dayfly does to a host, and what it leaves alone."""

import os
import shutil
import subprocess
from datetime import timedelta

import psutil
import pytest

from dayfly.components.ssh.api import Host
from dayfly.components.ssh.inventory import ask_about
from dayfly.components.ssh.machine import OsVolumeProvider
from dayfly.components.ssh.provider import PROVIDER
from dayfly.errors import NoOfferError, ProviderError, UsageError
from dayfly.record import volume_manifest
from dayfly.record.formats import Heartbeat, Result, now
from dayfly.record.run_record import HEARTBEAT, attempt_key
from dayfly.spec.load import load
from dayfly.stacks.commands import check
from dayfly.stacks.prepare.plan import make_plan
from dayfly.stacks.prepare.validate import validate_job
from tests.clouds.ssh.sshd import program
from tests.harness import Rehearsal, wait_for

inventory = PROVIDER.inventory()


@pytest.fixture
def host_env(no_agent):
    return no_agent


@pytest.fixture
def run(job, sshd):
    sshd.share_connection()
    launched = Rehearsal(job)
    launched.launch()
    return launched


def planned(job, **options):
    return make_plan(load(job | {"options": {"ssh": job["options"]["ssh"] | options}}))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            ("host", text)
            for text in ("-oProxyCommand=x", "a b", "a;b", "$(x)", "me@-x", "a\nb", "box:22", "")
        ),
        ("host", "ssh://box"),
        ("port", "22 -x"),
        ("folder", "a\nb"),
        ("folder", "box:/data"),
    ],
)
def test_an_option_that_ssh_or_a_shell_could_misread_is_refused(key, value, workdir):
    job = {"provider": "ssh", "run": "true", "options": {"ssh": {"host": "box", key: value}}}
    with pytest.raises(UsageError, match=rf"options\.ssh\.{key}"):
        validate_job(load(job))


@pytest.mark.parametrize("host", ["gpu_box-2.lab", "10.0.0.7", "me@corp.example@box", "me@fd00::7"])
def test_hosts_as_people_write_them_are_accepted(host):
    assert PROVIDER.options(host=host).host == host


def test_the_offer_has_the_hosts_gpus_and_the_users_rate(job, sshd):
    sshd.gpus("RTX 4090", "RTX 4090")
    (sshd.home / ".bashrc").write_text("printf 'Welcome to the lab'; echo noise >&2")
    with sshd.config.open("a") as config:
        config.write("RequestTTY force\nRemoteCommand tmux\n")
    plan = planned(job | {"gpu": "H100"}, host="trainer@gpubox", port=sshd.port)
    assert (plan.offers[0].gpu_count, str(plan.cost.hourly_usd)) == (2, "2.5000")
    assert "the job sees the 2 GPUs" in plan.terms.notes[0]


def test_check_names_what_is_wrong_with_a_host(job, sshd):
    def failures(**changes):
        found = check.check_job(load(job, changes), None)
        return " ".join(finding.detail for finding in found if finding.ok is False)

    sshd.share_connection()
    assert failures() == ""
    assert "cannot open the folder" in failures(**{"options.ssh.folder": "nowhere"})
    assert "cannot write to gpubox:/usr" in failures(**{"options.ssh.folder": "/usr"})
    assert "the job needs 900.0 TB" in failures(disk="900TB")
    program(sshd.host_bin / "uname", "echo Darwin")
    assert "does not run Linux" in failures()
    assert sshd.files() == []


def test_a_login_that_would_ask_something_fails_at_once(job, sshd, monkeypatch, tmp_path):
    monkeypatch.setenv("SSH_ASKPASS", str(program(tmp_path / "ask", f"touch {tmp_path}/asked; echo yes")))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    (sshd.folder / "user_key.pub").write_text("")
    with pytest.raises(UsageError, match="gpubox.*Permission denied"):
        planned(job)
    sshd.known_hosts.write_text("")
    with pytest.raises(UsageError, match="Host key verification failed"):
        planned(job)
    assert not (tmp_path / "asked").exists() and sshd.known_hosts.read_text() == ""


def test_a_host_that_is_down_has_no_offer_and_the_next_provider_is_used(job, sshd):
    sshd.stop()
    with pytest.raises(NoOfferError, match="gpubox.*Connection refused"):
        planned(job)
    assert [offer.provider for offer in planned(job | {"provider": ["ssh", "local"]}).offers] == ["local"]


def test_teardown_removes_our_files_and_processes_and_none_of_the_users(job, sshd, no_agent):
    name = "it's $(touch made) `x` *"
    sshd.share_connection()
    theirs = sshd.run(
        "mkdir data dayfly-notes; echo mine | tee data/set >dayfly-notes/marks\n"
        "setsid sleep 600 &>/dev/null & echo $!"
    )
    folder = sshd.home / name
    folder.mkdir()
    os.chown(folder, sshd.uid, sshd.gid)
    program(
        no_agent["DAYFLY_AGENT_PYTHON"],
        'mkdir -p locked/in; ln -s "$HOME/data" link; chmod 500 locked\n'
        'setsid env -i HOME="$HOME" sleep 601 & touch ready; wait',
    )
    run = Rehearsal(job | {"options": {"ssh": {"host": "gpubox", "folder": f"~/{name}"}}})
    run.launch()
    root = folder / run.request.name
    wait_for((root / "ready").exists)
    assert (root.stat().st_uid, root.stat().st_mode & 0o777) == (sshd.uid, 0o700) and sshd.uid != 0
    assert inventory.find_all("0" * 12, planned(job).offers) == []
    assert run.destroy().leftovers == ()
    assert [process.pid for process in sshd.processes()] == [int(theirs)]
    assert sshd.files() == ["data", "dayfly-notes", name] and list(folder.iterdir()) == []
    assert (sshd.home / "data/set").read_text() == "mine\n"


def test_a_rebooted_host_is_told_from_an_unreachable_one_and_from_a_machine_that_is_gone(run, sshd):
    with sshd.unreachable(), pytest.raises(ProviderError, match="DAYFLY_SSH_GONE=gpubox"):
        inventory.status_of(run.request)
    assert inventory.status_of(run.request).state == "running"
    sshd.reboot()
    stranger = sshd.run("setsid sleep 600 &>/dev/null & echo $!")
    (sshd.home / run.request.name / "pid").write_text(stranger)
    observed = inventory.status_of(run.request)
    assert (observed.state, observed.cause, observed.detail) == (
        "stopped",
        None,
        "gpubox was rebooted",
    )
    inventory.remove(run.request)
    assert inventory.status_of(run.request) is None and psutil.Process(int(stranger)).status() != "zombie"


def test_only_the_same_host_with_its_folder_in_place_can_say_that_a_machine_is_gone(run, sshd):
    def at(**place):
        offer = run.request.offer
        return run.request.model_copy(
            update={"offer": offer.model_copy(update={"place": offer.place | place})}
        )

    for request, why in [
        (at(identity="0" * 12), "not the host and user"),
        (at(folder=f"{sshd.home}/unmounted"), "cannot open the folder"),
        (at(host="-V"), "not name a valid ssh host"),
        (run.request.model_copy(update={"name": ".."}), "not name a machine of ours"),
    ]:
        for action in (inventory.status_of, inventory.remove):
            with pytest.raises(ProviderError, match=why):
                action(request)
    program(sshd.host_bin / "bash", "head -c 100 >/dev/null")
    with pytest.raises(ProviderError, match="cut short"):
        inventory.status_of(run.request)
    assert sshd.files() == [run.request.name]


def test_processes_are_still_found_when_their_folder_was_deleted(run, sshd):
    wait_for(lambda: any(process.name() == "sleep" for process in sshd.processes()))
    shutil.rmtree(sshd.home / run.request.name)
    assert run.destroy().leftovers == () and sshd.processes() == []


def test_a_wrong_clock_on_the_host_does_not_move_the_bill(run, sshd):
    before = inventory.status_of(run.request).started_at
    program(sshd.host_bin / "date", "echo $(($(/bin/date +%s) - 6000))")
    os.utime(sshd.home / run.request.name / "pid", (before.timestamp() - 6000,) * 2)
    asked_at = now()
    after = inventory.status_of(run.request).started_at
    assert abs(after - before) <= now() - asked_at + timedelta(seconds=1)


def test_a_run_on_a_host_that_is_gone_for_good_closes_on_the_users_word(
    run, sshd, monkeypatch, skipping_clock
):
    sshd.close()
    assert "DAYFLY_SSH_GONE=gpubox" in run.destroy().leftovers[0].why
    monkeypatch.setenv("DAYFLY_SSH_GONE", "other,gpubox")
    assert run.destroy().leftovers == ()
    assert inventory.find_all(run.record.store.installation, [run.request.offer]) == []


def test_a_kept_folder_is_not_discarded_while_a_helper_reads_it(run, job, sshd):
    inventory.keep(run.request, run.record.run_id)
    inventory.remove(run.request)
    helper = Rehearsal(job)
    helper.launch()
    (sshd.home / helper.request.name / "reads").write_text(run.request.name)
    with pytest.raises(ProviderError, match="recovery machine"):
        inventory.remove(run.request, discard=True)
    inventory.remove(helper.request, discard=True)
    assert inventory.status_of(run.request).state == "kept"
    inventory.remove(run.request, discard=True)
    assert sshd.files() == []


def shut_down_while_saving(run, sshd, status):
    root = sshd.home / run.request.name
    run.record.write(attempt_key(1, HEARTBEAT), Heartbeat(at=now(), phase="saving"))
    sshd.reboot()
    result = Result(status=status, finished_at=now())
    volume_manifest.write(root, volume_manifest.Manifest(run=run.record.url, attempt_id=1, result=result))
    (root / "reclaimed").touch()


@pytest.mark.parametrize(("status", "kept"), [("succeeded", [True]), ("interrupted", [])])
def test_a_shutdown_during_the_last_upload_keeps_what_a_finished_job_made(run, sshd, status, kept):
    shut_down_while_saving(run, sshd, status)
    assert [leftover.kept for leftover in run.destroy().leftovers] == kept
    assert len(sshd.files()) == len(kept)


def test_pulumis_own_delete_spares_outputs_that_no_launcher_has_judged(run, sshd):
    """As when `pulumi destroy` cannot read the record."""
    shut_down_while_saving(run, sshd, "succeeded")
    OsVolumeProvider().delete("", {"place": run.request.offer.place, "name": run.request.name})
    assert sshd.files() == [run.request.name]


def test_teardown_does_not_empty_what_is_mounted_in_the_folder(run, sshd):
    unshare = "unshare --map-current-user --keep-caps --mount"
    try:
        sshd.run(f"mkdir data {run.request.name}/set; echo mine >data/rows; {unshare} mount --bind data data")
    except subprocess.CalledProcessError:
        pytest.skip("an ordinary user cannot mount here")
    mounted = f"mount --bind data {run.request.name}/set && exec /bin/bash -s"
    shell = program(sshd.host_bin / "bash", f"exec {unshare} sh -c '{mounted}'")
    # In its namespace the user may be unable to pass through the folders above the home.
    host = Host.at(run.request.offer.place | {"folder": "/proc/self/cwd"})
    with pytest.raises(ProviderError, match="mounted"):
        ask_about(host, run.request.name, "remove", discard="")
    shell.unlink()
    inventory.remove(run.request)
    assert sshd.files() == ["data"] and (sshd.home / "data/rows").read_text() == "mine\n"
