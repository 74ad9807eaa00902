"""What this cloud sells. The prices are Google's list prices; the zones are a made-up subset."""

from dataclasses import dataclass
from decimal import Decimal

ZONES = [f"us-central1-{letter}" for letter in "abcf"] + [f"europe-west4-{letter}" for letter in "abc"]
DISK_USD_GIB_MONTH = {
    "pd-balanced": Decimal("0.10"),
    "pd-ssd": Decimal("0.17"),
    "hyperdisk-balanced": Decimal("0.08"),
}
IOPS_USD_MONTH, MIBPS_USD_MONTH = Decimal("0.005"), Decimal("0.04")  # of a Hyperdisk, above 3,000 and 140
PD_MIBPS = {"pd-balanced": (140, 0.28), "pd-ssd": (240, 0.48)}  # the baseline, and what each GiB adds
IPV4_USD_HOUR = {"STANDARD": "0.005", "FLEX_START": "0.005", "SPOT": "0.0025"}
IMAGES = {  # project and family: the image's size in GiB
    ("ubuntu-os-accelerator-images", "ubuntu-accelerator-2404-amd64-with-nvidia-580"): 10,
    ("deeplearning-platform-release", "common-cu129-ubuntu-2404-nvidia-580"): 100,
    ("debian-cloud", "debian-13"): 10,
}


@dataclass(frozen=True)
class Shape:
    gpu: str  # as in quota metrics
    gpus: int
    zones: str  # the letters, in each region that has a price
    disks: tuple
    prices: dict  # region -> USD an hour as STANDARD, SPOT and FLEX_START; None where it is not sold so
    local_ssds: int = 0
    gvnic_only: bool = False

    def is_in(self, zone):
        return zone[:-2] in self.prices and zone[-1] in self.zones

    def price(self, zone, model):
        return self.prices[zone[:-2]][["STANDARD", "SPOT", "FLEX_START"].index(model)]


PD, HYPERDISK = ("pd-balanced", "pd-ssd"), ("hyperdisk-balanced",)
US, EU = "us-central1", "europe-west4"
SHAPES = {
    "e2-small": Shape("", 0, "abcf", PD, {US: ("0.016753", None, None), EU: ("0.018444", None, None)}),
    "n4-highcpu-2": Shape("", 0, "abc", HYPERDISK, {US: ("0.07654", None, None)}, 0, True),
    "g2-standard-4": Shape(
        "L4", 1, "abc", PD, {US: ("0.7068", "0.3973", "0.7068"), EU: ("0.7429", "0.3899", "0.7429")}
    ),
    "a2-highgpu-1g": Shape("A100", 1, "bf", PD, {US: ("3.6734", "1.928", "2.0")}),
    "a2-ultragpu-1g": Shape("A100_80GB", 1, "ac", PD, {US: ("5.0688", "2.7595", "2.4")}, 1),
    "a2-ultragpu-8g": Shape("A100_80GB", 8, "ac", PD, {US: ("40.5504", "22.0764", "19.2")}, 8),
    "a3-highgpu-1g": Shape("H100", 1, "a", PD + HYPERDISK, {US: (None, "6.3262", "4.79")}, 2, True),
    "a3-highgpu-8g": Shape("H100", 8, "a", PD + HYPERDISK, {US: ("88.49", "50.6095", "38.32")}, 16, True),
    "a3-ultragpu-8g": Shape("H200", 8, "b", HYPERDISK, {US: (None, "50.8744", "42.4")}, 32, True),
    "a4-highgpu-8g": Shape("B200", 8, "b", HYPERDISK, {US: (None, "39.6336", "64.44")}, 32, True),
    "g4-standard-48": Shape("RTX_PRO_6000", 1, "b", HYPERDISK, {US: ("4.4999", "1.7998", "2.25")}, 0, True),
}
