"""What the emulator charges, in USD an hour. Kept apart from the product's catalog, which it checks."""

from decimal import Decimal

IPV4 = Decimal("0.005")
# A month of one GiB, of each MiB/s over 125, and of each IOPS over 3,000.
GP3_MONTH = dict.fromkeys(("us-east-1", "us-east-2", "us-west-2"), ("0.08", "0.04", "0.005"))
GP3_MONTH["eu-north-1"] = ("0.0836", "0.0418", "0.0052")
ON_DEMAND_US = {
    "t3.small": "0.0208",
    "t3a.small": "0.0188",
    "g4dn.xlarge": "0.526",
    "g5.xlarge": "1.006",
    "g6.xlarge": "0.8048",
    "g6.2xlarge": "0.9776",
    "g6.12xlarge": "4.6016",
    "g6e.xlarge": "1.861",
    "p4d.24xlarge": "21.957642",
    "p4de.24xlarge": "27.44705",
    "p5.4xlarge": "6.88",
    "p5.48xlarge": "55.04",
    "p5en.48xlarge": "63.296",
    "p6-b200.48xlarge": "113.9328",
}
ON_DEMAND = {("eu-north-1", "g6.xlarge"): "0.8536"}
SPOT = {
    ("us-east-1", "g6.xlarge"): "0.3988",
    ("us-east-2", "g6.xlarge"): "0.2612",
    ("us-west-2", "g6.xlarge"): "0.4537",
    ("eu-north-1", "g6.xlarge"): "0.3451",
}


def on_demand(region, type):
    return Decimal(ON_DEMAND_US[type] if region.startswith("us-") else ON_DEMAND[region, type])


def volume(region, gib, mibps, iops):
    used = gib, mibps - 125, iops - 3000
    return sum(Decimal(usd) * units for usd, units in zip(GP3_MONTH[region], used, strict=True)) / 730
