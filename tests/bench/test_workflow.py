"""tests/clouds/github/test_files.py runs actionlint on it."""

from decimal import Decimal

import pytest
from ruamel.yaml import YAML

from dayfly.cli.github import workflows
from dayfly.cli.main import dayfly
from dayfly.spec.model import JobSpec
from tests.clouds.github.protocol import expanded, holds

ON = {"DAYFLY_BENCH_BUDGET": "2.50", "DAYFLY_STORAGE": "s3://bucket"}


def workflow(jobs):
    specs = {path: JobSpec(provider="local", run="x", workdir=folder) for path, folder in jobs.items()}
    return YAML(typ="safe").load(workflows.render(specs, [], "a/b@c")[f"{workflows.FOLDER}/dayfly-bench.yml"])


@pytest.mark.parametrize(
    ("event", "changes", "baseline"),
    [
        ("schedule", {}, True),
        ("workflow_dispatch", {}, True),
        ("workflow_dispatch", {"ref_name": "idea"}, False),
        ("pull_request", {}, False),
        ("pull_request", {"head": "stranger/fork"}, None),
        ("pull_request", {"actor": "dependabot[bot]"}, None),
        ("pull_request", {"draft": True}, None),
        ("pull_request", {"vars": {"DAYFLY_STORAGE": "s3://bucket"}}, None),
        ("schedule", {"vars": {"DAYFLY_STORAGE": "s3://bucket"}}, None),
        ("schedule", {"vars": {"DAYFLY_BENCH_BUDGET": "1"}}, None),
    ],
)
def test_it_spends_only_when_told_to_and_only_the_default_branch_makes_history(event, changes, baseline):
    pull = {"head": {"repo": {"full_name": changes.get("head", "team/repo")}}, "draft": changes.get("draft")}
    github = {"event_name": event, "repository": "team/repo", "actor": "someone", "ref_name": "main"}
    github["event"] = {"pull_request": pull, "repository": {"default_branch": "main"}}
    contexts = {"github": github | changes, "vars": changes.get("vars", ON)}
    due = [
        job for job in workflow({"job.yaml": "."})["jobs"].values() if holds(job["if"], contexts, "success")
    ]
    assert len(due) == (baseline is not None)
    for job in due:
        arguments = expanded(job["steps"][-1]["with"]["args"], contexts).split()
        given = dayfly.commands["bench"].make_context("bench", arguments).params
        assert (given["check"], given["budget"], given["no_baseline"]) == (
            True,
            Decimal("2.50"),
            not baseline,
        )
        assert ("environment" in job) == (event == "pull_request")


@pytest.mark.parametrize(
    ("jobs", "first", "last"),
    [
        ({"job.yaml": "."}, "**", "job.yaml"),
        ({"jobs/a.yaml": "../src"}, "src/**", "jobs/a.yaml"),
        ({"jobs/a.yaml": "/elsewhere"}, "**", "jobs/a.yaml"),
        ({"c++/[1].yaml": "."}, r"c\+\+/**", r"c\+\+/\[1\].yaml"),
    ],
)
def test_training_code_is_the_jobs_workdir_and_its_file(jobs, first, last):
    paths = workflow(jobs)["on"]["pull_request"]["paths"]
    assert (paths[0], paths[-1], "!**.md" in paths) == (first, last, True)
