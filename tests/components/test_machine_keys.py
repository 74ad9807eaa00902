"""What a machine's storage keys can do: on a real MinIO, and against stand-ins for other token services."""

import json
import math
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.session import Session
from botocore.validate import validate_parameters

from dayfly.components import machine_keys, sts
from dayfly.components.model import JobRequest
from dayfly.errors import StoreError, UsageError
from dayfly.record import inputs
from dayfly.record.store import PART_BYTES, Store
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.section import Section
from tests.clouds.kit.server import Server

HOUR = 3600


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(sts, "_PAUSES", (0, 0))


@pytest.fixture
def use(monkeypatch):
    def set_keys(key_id, secret):
        monkeypatch.setenv(machine_keys.ID, key_id)
        monkeypatch.setenv(machine_keys.SECRET, secret)

    return set_keys


@pytest.fixture(scope="module")
def user(minio):
    return minio.new_user("*")


@pytest.fixture
def bucket(minio, user, use):
    use(*user)
    return Location(url=f"s3://{minio.new_bucket()}", endpoint=minio.endpoint)


def job_request(storage, **spec):
    return JobRequest(JobSpec(run="true", storage=storage, **spec), Section(), storage)


def access_of(need, run="tune"):
    return machine_keys.access(need, need.storage / f"runs/{run}", HOUR)


def allowed(action, *arguments):
    try:
        action(*arguments)
    except StoreError as error:
        assert "rights" in error.hint or "AccessDenied" in error.what, error
        return False
    return True


@pytest.mark.parametrize("prefix", ["team", "ml runs/é$x"])
def test_narrowed_keys_open_their_own_record_and_inputs_and_nothing_else(bucket, prefix, user, tmp_path):
    storage = bucket / prefix
    need = job_request(storage, inputs={"data": storage / "data", "one": storage / "file"})
    others = ("runs/tune-2/run.json", "runs/other/secrets", "data-private/rows", "names/tune")
    for key in (*others, "data/rows", "file"):
        Store(storage).put(key, b"theirs")
    access = access_of(need)
    machine = Store(storage, access)
    (tmp_path / "large").write_bytes(bytes(PART_BYTES + 1))
    machine.upload("runs/tune/large", tmp_path / "large")
    machine.delete("runs/tune/large")
    assert machine.get("runs/tune/large") is None and machine.claim("runs/tune/claim", b"mine")
    assert machine.get("data/rows") == machine.get("file") == b"theirs"
    assert not any(allowed(machine.get, key) for key in others)
    for key in (*others, "data/rows"):
        assert not allowed(machine.put, key, b"") and not allowed(machine.delete, key)
    assert not allowed(machine.folders, "runs")
    assert user[1] not in json.dumps(access) and len(access["token"]) < 1500
    with pytest.raises(sts.RefusedError):  # nor can they be traded for wider ones
        sts.narrowed(storage, access, "", HOUR)


def test_the_preview_and_check_say_that_keys_are_narrowed_and_leave_nothing(bucket):
    need = job_request(bucket, limits={"duration": "30d"})
    (said,) = machine_keys.described(need)
    assert "only write this run's record" in said
    assert [(found.ok, found.detail) for found in machine_keys.findings(need)] == [(True, said)]
    assert list(Store(bucket).objects("")) == []


@pytest.mark.parametrize("why", ["does not narrow it: it answers AccessDenied", "is `no`", "365d at most"])
def test_keys_that_cannot_be_narrowed_go_as_they_are_and_the_preview_says_so(
    bucket, minio, user, use, monkeypatch, why
):
    keys = minio.new_access_key(user) if "AccessDenied" in why else user
    use(*keys)
    monkeypatch.setenv(machine_keys.NARROW, "No" if "`no`" in why else "")
    need = job_request(bucket, limits={"queue": "366d" if "365d" in why else "0s"})
    machine_keys.preflight(need)
    (said,) = machine_keys.described(need)
    assert f"all its rights, which opens the whole bucket {bucket.bucket}" in said and why in said
    assert access_of(need) == {"kind": "keys", "id": keys[0], "secret": keys[1]}


def test_a_store_that_narrowed_at_launch_is_not_believed_when_it_later_refuses(bucket, monkeypatch):
    def refuse(*_):
        raise sts.RefusedError("it answers 404")

    need = job_request(bucket)
    machine_keys.preflight(need)
    monkeypatch.setattr(sts, "narrowed", refuse)
    with pytest.raises(StoreError, match="has narrowed .* before"):
        access_of(need)


def test_a_store_that_ignores_the_policy_is_found_out_before_launch(bucket, monkeypatch):
    monkeypatch.setattr(sts, "narrowed", lambda storage, keys, *_: keys)
    with pytest.raises(UsageError, match="can still write to other runs"):
        machine_keys.preflight(job_request(bucket))
    assert list(Store(bucket).objects("")) == []


def test_an_outage_is_no_proof_that_other_runs_are_closed_to_the_keys(bucket, monkeypatch):
    def put(store, key, data, real=Store.put):
        if "-other/" in key:
            raise StoreError("cannot write: connection reset")
        real(store, key, data)

    monkeypatch.setattr(Store, "put", put)
    with pytest.raises(UsageError, match="connection reset"):
        machine_keys.preflight(job_request(bucket))


@pytest.mark.parametrize("login", ["AWS", "SPACES", "RUNPOD_S3"])
def test_the_launchers_own_key_may_be_narrowed_but_never_goes_as_it_is(bucket, user, monkeypatch, login):
    monkeypatch.setenv(f"{login}_SECRET_ACCESS_KEY", user[1])
    assert "token" in access_of(job_request(bucket))
    with pytest.raises(UsageError, match=f"is your own {login}_SECRET_ACCESS_KEY") as raised:
        access_of(job_request(bucket, limits={"queue": "366d"}))
    assert user[1] not in str(raised.value)


def test_keys_that_a_machine_could_not_work_with_are_refused_before_launch(bucket, minio, user, use):
    def refusal(need):
        with pytest.raises(UsageError) as raised:
            machine_keys.preflight(need)
        assert machine_keys.findings(need)[0].ok is False
        return raised.value.what

    data = bucket.model_copy(update={"url": f"s3://{minio.new_bucket()}/set"})
    Store(data).put("rows", b"x")
    assert "another S3 service" in refusal(job_request(bucket, inputs={"data": "s3://on-amazon/set"}))
    assert "no login for input `data`" in refusal(job_request(bucket, inputs={"data": "gs://bucket/set"}))
    assert "do not all fit" in refusal(
        job_request(bucket, inputs={f"i{n}": data / str(n) for n in range(40)})
    )
    use(*minio.new_user(bucket.bucket))
    spec = job_request(bucket, inputs={"data": data}).spec
    assert f"cannot read {data.url}" in refusal(
        JobRequest(spec, Section(), bucket, (inputs.list_files("data", data),))
    )
    use(user[0], "mistyped-secret")
    assert "does not work" in refusal(job_request(bucket)) and "mistyped" not in refusal(job_request(bucket))
    use(user[0], "")
    assert machine_keys.SECRET in refusal(job_request(bucket))


class TokenService(Server):
    """Amazon's GetFederationToken, as botocore describes and signs it. Its bucket is empty."""

    def __init__(self):
        super().__init__()
        self.longest = 36 * HOUR
        self.route("POST", "/", self._issue)
        self.route("HEAD", "/{path*}", lambda request, path: (404, b""))

    def _issue(self, request):
        self.form = form = dict(parse_qsl(request.body.decode()))
        names = request.headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
        same = AWSRequest(
            "POST", f"{self.url}/", {name: request.headers[name] for name in names}, request.body
        )
        same.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials("AKIAMACHINE", "machine-secret"), "sts", "eu-west-1")
        signature = signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
        assert request.headers["Authorization"].endswith(f"Signature={signature}")
        given = {key: int(value) if key == "DurationSeconds" else value for key, value in form.items()}
        operation = Session().get_service_model("sts").operation_model(given.pop("Action"))
        assert given.pop("Version") == operation.service_model.api_version
        validate_parameters(given, operation.input_shape)
        ends = datetime.now(UTC) + timedelta(seconds=min(given["DurationSeconds"], self.longest))
        keys = {"AccessKeyId": "ASIA", "SecretAccessKey": "s", "SessionToken": "t"}
        keys["Expiration"] = f"{ends:%Y-%m-%dT%H:%M:%SZ}"
        return (
            '<GetFederationTokenResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">'
            f"<GetFederationTokenResult><Credentials>{''.join(f'<{k}>{v}</{k}>' for k, v in keys.items())}"
            "</Credentials></GetFederationTokenResult></GetFederationTokenResponse>"
        )


@pytest.fixture
def service(use, monkeypatch):
    use("AKIAMACHINE", "machine-secret")
    with TokenService() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        yield server


ON_AMAZON = Location(url="s3://bucket/team", region="eu-west-1")


def error(code):
    return f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"


def test_on_amazon_a_federation_token_lasts_for_the_machine_its_queue_and_an_hour(service):
    service.fault("POST", "/", 400, error("Throttling"), times=2)
    need = job_request(ON_AMAZON, limits={"queue": "2h"})
    assert access_of(need) == {"kind": "keys", "id": "ASIA", "secret": "s", "token": "t"}
    assert (service.form["Action"], int(service.form["DurationSeconds"])) == ("GetFederationToken", 4 * HOUR)
    assert json.loads(service.form["Policy"])["Statement"][0]["Resource"] == [
        "arn:aws:s3:::bucket/team/runs/tune/*"
    ]
    assert "see the key names in bucket" in machine_keys.described(need)[0]


def test_keys_that_would_expire_under_the_machine_are_never_used(service):
    assert "1d12h at most" in machine_keys.described(job_request(ON_AMAZON, limits={"duration": "2d"}))[0]
    service.longest = HOUR  # as for an account's root user
    assert "1h at most" in machine_keys.described(job_request(ON_AMAZON))[0]
    assert "token" not in access_of(job_request(ON_AMAZON))


@pytest.mark.parametrize(
    ("on_amazon", "status", "body"),
    [
        (False, 503, error("STSNotInitialized")),
        (False, 502, "<html>Bad gateway"),
        (False, 429, ""),
        (False, None, ""),
        (False, 200, "<html>Sign in to the network</html>"),
        (False, 403, error("RequestTimeTooSkewed")),
        (True, 400, error("Throttling")),
        (True, 403, error("SignatureDoesNotMatch")),
        (True, 404, ""),
    ],
)
def test_a_passing_failure_never_widens_the_rights(service, on_amazon, status, body):
    service.fault("POST", "/", status, body, times=math.inf)
    need = job_request(ON_AMAZON if on_amazon else Location(url="s3://bucket", endpoint=service.url))
    with pytest.raises(StoreError, match="did not narrow"):
        access_of(need)
    with pytest.raises(UsageError, match="did not narrow"):
        machine_keys.preflight(need)
    assert "perhaps with all its rights" in machine_keys.described(need)[0]


@pytest.mark.parametrize(("status", "body"), [(405, error("MethodNotAllowed")), (501, ""), (404, {"no": 1})])
def test_a_store_without_sts_gets_the_keys_as_they_are(service, status, body):
    service.fault("POST", "/", status, body)
    need = job_request(Location(url="s3://bucket", endpoint=service.url))
    assert access_of(need)["secret"] == "machine-secret"
