"""Vast's own client, run against the emulator that dayfly is tested with."""

import json
import subprocess

import pytest

from tests.clouds.vast import tools

pytestmark = pytest.mark.slow
SCRIPT = """
import json, os
from vastai import VastAI
from vastai.api.query import offers_fields

vast = VastAI(api_key=os.environ["VAST_API_KEY"], server_url=os.environ["VAST_URL"])
query = "gpu_name=RTX_4090 num_gpus=1 reliability>0.98 cuda_max_good>=13 geolocation in [US,SE]"
(ask,) = vast.search_offers(query, type="bid", order="dph_total", storage=100)
seen = {"ask": ask, "user": vast.show_user(), "fields": list(offers_fields)}
seen["lost"] = vast.create_instance(ask["id"], image="image", price=ask["min_bid"] / 2)
made = vast.create_instance(
    ask["id"], image="image", disk=100, price=0.3, label="theirs", env={"A": "b"},
    onstart_cmd="/bin/sh", args=["-c", "true"],
)["new_contract"]
seen["listed"] = vast.show_instances()
vast.stop_instance(made)
seen["stopped"] = vast.show_instance(made)
for row in seen["listed"]:
    vast.destroy_instance(row["id"])
seen["gone"] = vast.show_instance(made)
print(json.dumps(seen))
"""


def test_the_vendors_client_searches_rents_lists_stops_and_destroys(cloud, rehearse, tmp_path):
    cloud.asks[0]["datacenter"] = True
    run = rehearse(options={"vast": {"datacenter": True}})
    run.launch()
    env = {"HOME": str(tmp_path), "VAST_URL": cloud.url, "VAST_API_KEY": cloud.key}
    done = subprocess.run([tools.vastai() / "python", "-c", SCRIPT], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)

    assert seen["ask"]["dph_total"] == pytest.approx(0.225)
    assert 100 - float(cloud.meter.total()) <= seen["user"]["credit"] <= 100
    ours, lost, theirs = seen["listed"]
    assert (seen["lost"], lost["cur_state"]) == ({"success": False, "new_contract": lost["id"]}, "stopped")
    assert ours["label"].startswith(run.request.name)
    assert (theirs["actual_status"], theirs["extra_env"]) == ("running", {"A": "b"})
    assert (seen["stopped"]["intended_status"], seen["gone"], cloud.meter.billing()) == ("stopped", None, [])
    *searches, vendors = (request.json().keys() for request in cloud.server.seen("POST", "/bundles/"))
    assert set().union(*searches) <= {*seen["fields"], *vendors, "limit"}
    from_dayfly, _, from_vendor = (instance.body for instance in cloud.ever)
    assert from_dayfly.keys() <= from_vendor.keys()
    assert [from_dayfly[key] for key in ("runtype", "onstart")] == [from_vendor["runtype"], "/bin/sh"]
