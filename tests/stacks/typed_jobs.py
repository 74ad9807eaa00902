"""For mypy, which fails if a right job is refused, or if a wrong one no longer needs its `ignore`."""

from pathlib import Path

from pulumi import Output

from dayfly.stacks.job_args import JobArgs


def right(text: Output[str], count: Output[int], table: Output[dict[str, str]]) -> list[JobArgs]:
    plain = {"TEAM": "vision"}
    return [
        {
            "provider": ["aws", "gcp"],
            "gpu": ["H100", "80GB+"],
            "workdir": Path("src"),
            "run": "python train.py",
            "image": text,
            "storage": {"url": text, "region": "us-east-1"},
            "inputs": {"model": text, "data": {"url": "s3://data", "endpoint": text}},
            "env": {"LR": 0.1, "STEPS": count, "URL": text},
            "tags": plain,
            "limits": {"budget": 5, "duration": "2h"},
            "options": {"aws": {"subnet": text, "public_ip": False}},
        },
        {"run": ["make", "make test"], "storage": text, "inputs": table, "env": table, "tags": table},
        {
            "recipe": {
                "kind": "grpo",
                "model": "m",
                "dataset": "d",
                "rewards": ["exact_match", {"regex": "a"}],
            }
        },
    ]


def wrong(text: Output[str]) -> list[JobArgs]:
    return [
        {"limit": {"budget": 5}},  # type: ignore[misc]
        {"options": {"aws": {"subnet_id": text}}},  # type: ignore[misc]
        {"gpu": text},  # type: ignore[typeddict-item]
        {"market": "cheap"},  # type: ignore[typeddict-item]
        {"limits": {"duration": 7200}},  # type: ignore[typeddict-item]
    ]
