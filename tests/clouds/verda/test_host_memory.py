import pytest

from dayfly.errors import NoOfferError
from dayfly.spec.load import load
from dayfly.stacks.prepare.plan import make_plan
from tests.data.configs import LLAMA_8B
from tests.data.test_host_memory import in_folder


def test_a_type_with_too_little_memory_for_a_recipe_is_passed_over(cloud, job, workdir):
    assert make_plan(load(job | in_folder(workdir, LLAMA_8B))).offers
    with pytest.raises(NoOfferError, match="host memory, and .* has 16"):
        make_plan(load(job | in_folder(workdir, LLAMA_8B, tuning="full", vram="70GB")))
