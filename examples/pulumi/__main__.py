"""Makes a bucket, trains a model, evaluates it, and publishes it if it is good enough."""

from pathlib import Path

import pulumi
import pulumi_aws as aws

from dayfly.stacks import JobArgs, TrainingJob

HERE = Path(__file__).parent

config = pulumi.Config()
provider = config.get("provider", "aws")
threshold = config.get_float("threshold", 0.95)
test_seed = config.require_secret("test_seed")

# `pulumi destroy` leaves the bucket and the published models in your account.
keep = pulumi.ResourceOptions(retain_on_delete=True)
bucket = aws.s3.Bucket("circle", opts=keep)

common: JobArgs = {
    "provider": provider,
    "regions": [pulumi.Config("aws").require("region")],
    "storage": {"url": pulumi.Output.concat("s3://", bucket.bucket, "/dayfly"), "region": bucket.region},
}

# Each job has a folder of its own, because a change to any file in its `workdir` runs it again.
train = TrainingJob(
    "train",
    {
        **common,
        "gpu": "L4",
        "limits": {"duration": "30m", "budget": 1},
        "workdir": HERE / "train",
        "run": "python train.py",
    },
    require_success=True,
)
model = train.artifact("model.json")

evaluate = TrainingJob(
    "evaluate",
    {
        **common,
        "gpu": "T4",
        "limits": {"duration": "20m", "budget": 0.50},
        "workdir": HERE / "evaluate",
        "inputs": {"model": model},
        "env": {"THRESHOLD": threshold},
        "run": "python evaluate.py",
    },
    secrets={"TEST_SEED": test_seed},
    require_success=True,
)

# The key has the run's id, so that a new model never overwrites an earlier one.
published = aws.s3.ObjectCopy(
    "model",
    bucket=bucket.bucket,
    key=pulumi.Output.concat("models/", train.run_id, ".json"),
    source=model.apply(lambda url: url.removeprefix("s3://")),
    opts=keep.merge(pulumi.ResourceOptions(depends_on=[evaluate])),
)

pulumi.export("bucket", bucket.bucket)
pulumi.export("model", pulumi.Output.concat("s3://", published.bucket, "/", published.key))
pulumi.export("report", evaluate.artifact("report.json"))
pulumi.export("usd", {"train": train.cost["total_usd"], "evaluate": evaluate.cost["total_usd"]})
