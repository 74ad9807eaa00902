import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.components.runpod.offers import GPU_NAMES
from dayfly.components.vast.search import NAMES
from dayfly.market.gpus import GPUS, GpuRequest, named
from tests.clouds.digitalocean.sizes import GPU_PLANS
from tests.tools import ROOT


def accepted(text):
    return {name for name in GPUS if GpuRequest.parse(text).accepts(name, 1)}


@given(st.sampled_from(sorted(GPUS)), st.sampled_from(["", " ", "-", "_"]), st.data())
def test_a_name_means_one_gpu_in_any_case_and_with_any_separator(name, separator, data):
    letters = [data.draw(st.sampled_from([letter.lower(), letter.upper()])) for letter in name]
    assert accepted("".join(separator if letter in " -" else letter for letter in letters)) == {name}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("nvidia-tesla-t4", "T4"),
        ("nvidia-a100-80gb", "A100-80GB"),
        ("NVIDIA A100-SXM4-40GB", "A100-40GB"),
        ("A100 SXM4", "A100"),
        ("nvidia-h100-mega-80gb", "H100"),
        ("nvidia-h200-141gb", "H200"),
        ("H100-PCIE-80GB", "H100 PCIe"),
        ("RTX PRO Server 6000", "RTX PRO 6000"),
        ("AMD Instinct MI300X", "MI300X"),
        ("a6000", "RTX A6000"),
        ("4090", "RTX 4090"),
        *((text, None) for text in ("V100 32GB", "A100 48GB", "RTX 6000", "GH200", "nvidia", "")),
    ],
)
def test_spellings(text, name):
    assert named(text) == name


def test_the_providers_own_names_mean_what_their_offers_say():
    assert {text: named(text) for text in GPU_NAMES} == GPU_NAMES
    assert all(name in accepted(text) for name, texts in NAMES.items() for text in texts)
    assert all(named(model) in GPUS for model, *_ in GPU_PLANS.values())


def test_a_size_goes_by_nominal_memory():
    assert {"L4", "A10G", "H100"} <= accepted("24GB+") and not {"T4", "RTX 4000 Ada"} & accepted("24GiB +")


def test_a_family_has_both_sizes_but_no_slower_card():
    assert accepted("A100") == {"A100-40GB", "A100-80GB"}
    assert accepted("H100") == {"H100"} and accepted("H200") == {"H200"}


@pytest.mark.parametrize(
    ("text", "meant"),
    [("H1000", "H100"), ("NVIDIA L40X", "L40"), ("80GB", "80GB+"), ("8xH100", "H100:8"), ("l4 x2", "L4:2")],
)
def test_an_unknown_name_gets_a_suggestion(text, meant):
    with pytest.raises(ValueError, match="GPU") as refused:
        GpuRequest.parse(text)
    assert f"`{meant}`" in str(refused.value).partition(". ")[2]


@given(st.text(max_size=30) | st.from_regex(r"[ahlAHL][0-9]{1,3}(-80GB)?(:[0-9]{1,2})?", fullmatch=True))
def test_any_text_is_refused_or_reads_back_as_itself(text):
    try:
        request = GpuRequest.parse(text)
    except ValueError as error:
        assert "`" in str(error)
    else:
        assert GpuRequest.parse(str(request)) == request


def test_the_manual_names_a_source_for_every_figure():
    sources = (ROOT / "docs/dev/figures.md").read_text().partition("| TFLOPS of")[2]
    names = {
        name for line in sources.splitlines()[2:] if "|" in line for name in line.split("|")[1].split(",")
    }
    assert {name.strip() for name in names} == {gpu.name for gpu in GPUS.values() if gpu.bf16_tflops}
