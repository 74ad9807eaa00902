"""What is sold where, spot price history, placement scores and the Price List API."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS

from tests.clouds.aws import prices
from tests.clouds.aws.ec2 import _xml
from tests.clouds.aws.wire import Refusal

PAGE = 3
PLAIN = {
    "instanceFamily": "GPU instance",
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "licenseModel": "No License required",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
VARIANTS = [  # how other products of a type differ, and their price as a multiple
    ({"operatingSystem": "Windows"}, 2),
    ({"preInstalledSw": "SQL Std"}, 3),
    ({"tenancy": "Dedicated"}, 2),
    ({"marketoption": "CapacityBlock"}, 0),
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
    ({}, 1),
]


class Market:
    """A method named after an API action answers it."""

    def __init__(self):
        self.changes = []  # of spot prices: when, zone, type, product, price
        for (region, type), price in prices.SPOT.items():
            self.set_spot(f"{region}a", type, price)
        self.on_demand = [
            (region, type, price)
            for region in ("us-east-1", "us-east-2", "us-west-2")
            for type, price in prices.ON_DEMAND_US.items()
            if type[0] in "gp"
        ] + [(*where, price) for where, price in prices.ON_DEMAND.items()]
        self.scores = {"us-east-1": 9, "us-east-2": 5}
        self.configurations, self.max_configurations = set(), 28  # the lowest limit that users report

    def set_spot(self, zone, type, price, hours_ago=5, product="Linux/UNIX"):
        self.changes.append((datetime.now(UTC) - timedelta(hours=hours_ago), zone, type, product, price))

    def spot_now(self, zone, type):
        changes = [change for change in self.changes if change[1:4] == (zone, type, "Linux/UNIX")]
        if not changes:
            raise Refusal("Unsupported", f"Your requested instance type ({type}) is not supported in {zone}")
        return Decimal(max(changes)[-1])

    def DescribeInstanceTypeOfferings(self, call):
        """From moto's copy of AWS's lists. moto's own answer would first build the whole region."""
        assert call.params["LocationType"] == "availability-zone"
        names = {name: key.removesuffix(".Name") for key, name in call.params.items() if key[-5:] == ".Name"}
        wanted = {name: call.values(f"{filter}.Value.N") for name, filter in names.items()}
        items = "".join(
            f"<item><instanceType>{one['InstanceType']}</instanceType>"
            f"<location>{one['Location']}</location></item>"
            for one in INSTANCE_TYPE_OFFERINGS["availability-zone"][call.region]
            if one["InstanceType"] in wanted["instance-type"]
            and one["Location"] in wanted.get("location", [one["Location"]])
        )
        return _xml(call, f"<instanceTypeOfferingSet>{items}</instanceTypeOfferingSet>")

    def DescribeSpotPriceHistory(self, call):
        """Newest first, and with the last change before the start."""
        start = datetime.fromisoformat(call.params["StartTime"])
        assert call.params.get("Filter.1.Name", "instance-type") == "instance-type"
        types = call.values("InstanceType.N") + call.values("Filter.1.Value.N")
        products, items, complete = call.values("ProductDescription.N"), [], set()
        for when, *what, price in sorted(self.changes, reverse=True):
            zone, type, product = what = tuple(what)
            asked = type in (types or [type]) and product in (products or [product])
            if asked and zone.startswith(call.region) and what not in complete:
                complete |= {what} if when <= start else set()
                items.append(
                    f"<item><instanceType>{type}</instanceType><availabilityZone>{zone}</availabilityZone>"
                    f"<productDescription>{product}</productDescription><spotPrice>{price}</spotPrice>"
                    f"<timestamp>{when:%Y-%m-%dT%H:%M:%S.000Z}</timestamp></item>"
                )
        items, token = _page(call, items)
        listed = f"<spotPriceHistorySet>{''.join(items)}</spotPriceHistorySet>"
        return _xml(call, f"{listed}<nextToken>{token}</nextToken>")

    def GetSpotPlacementScores(self, call):
        configuration = frozenset(call.params.items())
        if len(self.configurations | {configuration}) > self.max_configurations:
            why = "You've exceeded your maximum allowed Spot placement configurations."
            raise Refusal("MaxConfigLimitExceeded", why)
        self.configurations.add(configuration)
        if len(regions := call.values("RegionName.N")) > 10:
            raise Refusal("InvalidParameterValue", "Too many regions")
        ceiling = 10 if len(call.values("InstanceType.N")) >= 3 else 3
        items = "".join(
            f"<item><region>{region}</region><score>{min(self.scores.get(region, 1), ceiling)}</score></item>"
            for region in regions
        )
        return _xml(call, f"<spotPlacementScoreSet>{items}</spotPlacementScoreSet>")

    def GetProducts(self, call):
        assert (call.region, call.params["ServiceCode"]) == ("us-east-1", "AmazonEC2")
        wanted = {one["Field"]: one["Value"] for one in call.params["Filters"]}
        products = []
        for region, type, price in self.on_demand:
            for variant, times in VARIANTS:
                attributes = PLAIN | {"regionCode": region, "instanceType": type} | variant
                if wanted.items() <= attributes.items():
                    products.append(json.dumps(_product(attributes, float(price) * times)))
        if wanted.get("volumeApiName") == "gp3" and wanted["regionCode"] in prices.GP3_MONTH:
            gb, mibps, iops = map(float, prices.GP3_MONTH[wanted["regionCode"]])
            rates = {"GB-Mo": gb, "IOPS-Mo": iops, "GiBps-mo": mibps * 1024}
            products = [json.dumps(_product(wanted, price, unit)) for unit, price in rates.items()]
        products, token = _page(call, products)
        return {"FormatVersion": "aws_v1", "PriceList": products} | ({"NextToken": token} if token else {})


def _product(attributes, usd, unit="Hrs"):
    def term(usd):
        rate = {"unit": unit, "beginRange": "0", "endRange": "Inf", "pricePerUnit": {"USD": f"{usd:.10f}"}}
        return {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": rate}}}

    product = {"productFamily": "Compute Instance", "attributes": attributes, "sku": "SKU"}
    return {"product": product, "terms": {"Reserved": term(usd * 0.6), "OnDemand": term(usd)}}


def _page(call, items):
    start = int(call.params.get("NextToken") or 0)
    return items[start : start + PAGE], str(start + PAGE) if start + PAGE < len(items) else ""
