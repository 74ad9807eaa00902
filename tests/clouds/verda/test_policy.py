import pytest

from dayfly.spec.policy import NAME
from dayfly.stacks.commands.recover import Recovery
from tests.clouds.verda.test_kept import hibernated

pytestmark = pytest.mark.usefixtures("skipping_clock")


def test_a_recovery_prefers_allowed_helpers_but_never_goes_without(cloud, rehearse, workdir, monkeypatch):
    (workdir / NAME).write_text("gpus: [H100]")
    run = hibernated(cloud, rehearse())
    run.watch()
    recovery = Recovery(run.lifecycle())
    allowed = recovery.offers()
    assert {offer.gpu for offer in allowed} <= {None, "H100"}
    other = allowed[-1].model_copy(update={"gpu": "V100", "gpu_count": 1})
    for on_sale, chosen in (([other, allowed[-1]], [allowed[-1]]), ([other], [other])):
        assert not any("policy" in note for note in run.heard.notes)
        monkeypatch.setattr(
            "dayfly.components.verda.offers.recovery_offers", lambda need, kept, found=on_sale: found
        )
        assert recovery.offers() == chosen
    assert "against `gpus: [H100]`" in run.heard.notes[-1]
