"""What a job takes over from a program's own provider, and what it refuses. No account is asked."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pulumi
import pulumi_aws as aws
import pulumi_digitalocean as digitalocean
import pulumi_gcp as gcp
import pytest

from dayfly.components import deferred, explicit
from dayfly.spec.load import load
from tests.clouds.kit import programs

ROLE = "arn:aws:iam::111122223333:role/train"
CLASSES = {"aws": aws.Provider, "gcp": gcp.Provider, "digitalocean": digitalocean.Provider}
SPACES = {"url": "s3://records", "endpoint": "https://tor1.digitaloceanspaces.com"}


@pytest.fixture(autouse=True)
def engine(workdir, monkeypatch):
    monkeypatch.setenv("DIGITALOCEAN_TOKEN", "the-ambient-token")


def carried(cloud, settings, **job):
    """A callable among the settings makes an Output."""

    def provider():
        return CLASSES[cloud]("team", **{k: v() if callable(v) else v for k, v in settings.items()})

    return programs.carried({"provider": cloud, "gpu": "L4", "run": "true"} | job, provider)


@pytest.mark.parametrize(
    ("cloud", "settings", "named"),
    [
        (
            "aws",
            {"access_key": "hush-id", "secret_key": "hush"},
            "`accessKey` differs from AWS_ACCESS_KEY_ID",
        ),
        ("aws", {"access_key": "minio-root", "profile": "team"}, "two logins"),
        ("aws", {"assume_role_with_web_identity": {"web_identity_token": "hush"}}, "WithWebIdentity"),
        ("aws", {"shared_config_files": ["/other"]}, "`sharedConfigFiles` differs from AWS_CONFIG_FILE"),
        ("aws", {"endpoints": [{"ec2": "http://127.0.0.1:1"}]}, "`endpoints`"),
        ("aws", {"use_fips_endpoint": True}, "AWS_USE_FIPS_ENDPOINT"),
        ("aws", {"assume_roles": [{"role_arn": ROLE, "policy": "{}"}]}, "`policy` in `assumeRoles`"),
        ("aws", {"assume_roles": [{"role_arn": "train"}]}, "`train` is not a role"),
        (
            "aws",
            {"assume_roles": lambda: [{"role_arn": ROLE, "external_id": pulumi.Output.secret("hush")}]},
            "`assumeRoles` is a secret",
        ),
        ("aws", {"region": deferred.unknown}, "`region` sets the price"),
        ("gcp", {"credentials": '{"private_key": "hush"}'}, "GOOGLE_APPLICATION_CREDENTIALS"),
        ("gcp", {"access_token": "hush"}, "`accessToken`"),
        ("gcp", {"impersonate_service_account": "a@b"}, "`impersonateServiceAccount`"),
        ("gcp", {"compute_custom_endpoint": "http://127.0.0.1:1/"}, "`computeCustomEndpoint`"),
        ("gcp", {"project": "123456"}, "project: `123456`"),
        ("digitalocean", {"token": "hush"}, "`token` differs from DIGITALOCEAN_TOKEN"),
        ("digitalocean", {"api_endpoint": "http://127.0.0.1:1"}, "`apiEndpoint`"),
    ],
)
def test_what_teardown_could_not_follow_is_refused_by_name_and_without_its_secret(cloud, settings, named):
    with pytest.raises(pulumi.RunError, match=f"the {cloud} provider `team`.*{named}") as refused:
        carried(cloud, settings)
    assert "hush" not in str(refused.value)


@pytest.mark.parametrize(
    ("cloud", "settings"),
    [
        ("aws", {"max_retries": 3, "skip_metadata_api_check": True, "insecure": False, "endpoints": []}),
        ("aws", {"access_key": "minio-root", "secret_key": "minio-root-secret"}),
        ("aws", {"max_retries": deferred.unknown}),
        ("gcp", {"add_pulumi_attribution_label": True, "dns_custom_endpoint": "http://127.0.0.1:1/"}),
        ("digitalocean", {"token": "the-ambient-token", "http_retry_max": 2, "spaces_access_id": "unused"}),
    ],
)
def test_harmless_settings_and_the_keys_of_the_environment_change_nothing(cloud, settings):
    assert carried(cloud, settings) == (load({"provider": cloud, "gpu": "L4", "run": "true"}).spec, True)


@pytest.mark.parametrize(
    ("cloud", "settings", "bucket"),
    [
        ("aws", {"access_key": "other"}, "s3://records"),
        ("gcp", {"access_token": "other"}, "gs://records"),
        ("digitalocean", {"spaces_access_id": "other"}, SPACES),
    ],
)
def test_a_provider_counts_only_if_the_job_has_a_machine_or_a_bucket_there(cloud, settings, bucket):
    carried(cloud, settings, provider="local", storage={"url": "s3://records", "endpoint": "https://r2.test"})
    for uses in ({"storage": bucket}, {"inputs": {"data": bucket}}):
        with pytest.raises(pulumi.RunError, match=f"the {cloud} provider"):
            carried(cloud, settings, provider="local", **uses)


def test_the_jobs_own_values_come_before_the_providers():
    settings = {"project": "team-project", "zone": "us-east1-b", "default_labels": {"a": "1", "b": "2"}}
    spec, _ = carried("gcp", settings)
    assert (spec.options, spec.regions) == (
        {"gcp": {"project": "team-project", "zone": "us-east1-b"}},
        ("us-east1",),
    )
    own = {"gcp": {"project": "own-project"}}
    spec, _ = carried("gcp", settings, options=own, regions=["us-west1"], tags={"b": "own"})
    assert (spec.options, spec.regions, spec.tags) == (own, ("us-west1",), {"a": "1", "b": "own"})


def test_one_providers_region_does_not_rule_out_the_jobs_other_clouds():
    assert carried("aws", {"region": "us-east-2"}, provider=["aws", "gcp"])[0].regions == ()


def test_two_logins_for_one_job_are_refused():
    with pytest.raises(
        pulumi.RunError, match=r"the profile `team`, but options\.aws\.login has the profile `own`"
    ):
        carried("aws", {"profile": "team"}, options={"aws": {"login": {"profile": "own"}}})


def test_while_a_setting_is_unknown_no_account_is_asked():
    settings = {"profile": "absent", "region": "us-east-2"}
    spec, all_known = carried("aws", settings | {"assume_roles": lambda: [{"role_arn": deferred.unknown()}]})
    assert (spec.regions, all_known) == (("us-east-2",), False)


def test_the_stacks_config_is_refused_like_a_provider_unless_one_takes_its_place():
    job, config = {"gpu": "L4", "run": "true"}, {"aws:endpoints": '[{"ec2": "http://127.0.0.1:1"}]'}
    with pytest.raises(pulumi.RunError, match="the stack's `aws:` config: dayfly cannot use `endpoints`"):
        programs.carried(job, config=config)
    assert programs.carried(job, lambda: aws.Provider("team"), config)[1]


def test_a_unit_test_needs_neither_the_profile_nor_the_token():
    class Mocks(pulumi.runtime.Mocks):
        def new_resource(self, args):
            return args.name, args.inputs

        def call(self, args):
            raise AssertionError(args.token)

    specs = []

    async def program():
        pulumi.runtime.set_mocks(Mocks())
        providers = [aws.Provider("a", profile="absent"), digitalocean.Provider("d", token="made-up")]
        component = pulumi.ComponentResource(
            "test:index:Job", "job", None, pulumi.ResourceOptions(providers=providers)
        )
        job = load({"provider": ["aws", "digitalocean"], "gpu": "H100", "run": "true"})
        specs.append((await explicit.carried(job.spec, component))[0])

    with ThreadPoolExecutor(1) as thread:  # Pulumi's settings stay out of other tests
        thread.submit(contextvars.Context().run, asyncio.run, program()).result()
    assert specs[0].options == {"aws": {"login": {"profile": "absent"}}}
