from tests.data.configs import LLAMA_8B
from tests.data.test_host_memory import in_folder


def test_a_pod_is_asked_for_the_memory_that_a_recipe_needs(cloud, rehearse, workdir):
    tuning = in_folder(workdir, LLAMA_8B, tuning="full", parallel="fsdp", vram="70GB")
    rehearse(gpu="H100:2", **tuning).launch()
    assert 30 < 2 * cloud.only().request["gpu"]["minRamPerGpu"] < 50  # the weights in fp32 are 30
