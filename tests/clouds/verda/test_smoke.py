import pytest

from tests.clouds import smoke

# The guest shares the tests' network, so its interface and its iptables are stand-ins.
IP = '#!/bin/sh\n[ "$1" = -brief ] || exec /bin/ip "$@"\necho eth0 UP\n'
IPTABLES = '#!/bin/sh\ncase $* in *-S*) cat /run/rules ;; *) echo "$@" >>/run/rules ;; esac\n'


@pytest.mark.engine
@pytest.mark.slow
def test_the_smoke_test_passes_and_leaves_an_empty_project(booter, cloud, job):
    cloud.booter = booter
    for name, script in (("ip", IP), ("iptables", IPTABLES), ("ip6tables", IPTABLES)):
        booter.files[f"/usr/local/sbin/{name}"] = script
    report = smoke.run("verda", job)
    smoke.assert_passed(report, "verda", cloud)
    assert "its ports are closed" in report.marked("ok") and not cloud.contents()
