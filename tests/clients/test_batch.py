"""`logitgate batch`, with moto's S3, and a Batch Transform that feeds the real server."""

import csv
import gzip
import io
import json
import shutil
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from botocore import xform_name
from moto.kms.models import kms_backends
from typer.testing import CliRunner

from logitgate.aws.account import Aws, AwsError
from logitgate.aws.s3 import S3Location
from logitgate.bulk.batch import archive, staging
from logitgate.bulk.batch.job import TransformJob, plan_job
from logitgate.bulk.sample_rows import words
from logitgate.cli import app
from logitgate.errors import InputError, LogitgateError
from logitgate_adapter.contract.settings import Settings
from tests.support.account import create_key
from tests.support.aws_services import SageMaker
from tests.support.processes import serve
from tests.support.rows import row

pytestmark = pytest.mark.rehearsal

BUCKET = "logitgate-dev-bucket"
ROLE = "arn:aws:iam::123456789012:role/endpoint"
KEY = "arn:aws:kms:us-east-1:123456789012:key/1234"
ARCHIVE = {"Bucket": BUCKET, "Key": "batch/releases/r/model.tar.gz"}
FILES = {"model.gguf": b"GGUF" * 50_000, "heads/abc.head": b"a head"}
LOG = {"logGroupName": "/aws/sagemaker/TransformJobs"}
ROWS = [row(id="a"), row(id="long", state=words(600)), row(id="é", state="I cannot sign in.\u2028")]
LINES = [json.dumps(item, ensure_ascii=False) for item in ROWS]


class BatchTransform(SageMaker):
    """Runs a job as it is created: a request for each line, and an output for each whole file."""

    def __init__(self, s3, container):
        super().__init__()
        self.quotas = {}
        self.jobs, self.files_until_failure = {}, None
        self.job_models = {}
        """The model of each job, as it was when the job started."""
        self._s3, self.container = s3, container

    def deploy(self, name, *pools, release="r", **model):
        variables = {"LOGITGATE_IMAGE": self.IMAGE, **Settings(log_text=True).to_environment()}
        self.add(name, dict.fromkeys(pools, 1), release=release, environment=variables)
        source = {"S3Uri": f"s3://{BUCKET}/releases/{release}/", "S3DataType": "S3Prefix"}
        source = {"S3DataSource": source | {"CompressionType": "None"}}
        self.models[name]["PrimaryContainer"]["ModelDataSource"] = source
        self.models[name] |= {"ExecutionRoleArn": ROLE, "EnableNetworkIsolation": True, **model}
        more = {"team": "support", "aws:cloudformation:logical-id": "Model"}
        tags = self._tags[self.models[name]["ModelArn"]]
        tags += [{"Key": key, "Value": value} for key, value in more.items()]

    def create_model(self, request):
        arn = {"ModelArn": f"arn:aws:sagemaker:::model/{request['ModelName']}"}
        self._tags[arn["ModelArn"]] = request.pop("Tags")
        self.models[request["ModelName"]] = request | arn | {"CreationTime": 0}
        return arn

    def list_models(self, request):
        keys = ("ModelName", "ModelArn", "CreationTime")
        found = [it for name, it in self.models.items() if request["NameContains"] in name]
        return {"Models": [{key: it[key] for key in keys} for it in found]}

    def delete_model(self, request):
        del self.models[request["ModelName"]]
        return {}

    def create_transform_job(self, job):
        inputs = S3Location.parse(job["TransformInput"]["DataSource"]["S3DataSource"]["S3Uri"])
        outputs = S3Location.parse(job["TransformOutput"]["S3OutputPath"])
        assert inputs.key.startswith("batch/") and outputs.key.startswith("batch/")
        files = self._s3.list_objects_v2(Bucket=BUCKET, Prefix=inputs.key)["Contents"]
        for key in [item["Key"] for item in files][: self.files_until_failure]:
            lines = self._s3.get_object(Bucket=BUCKET, Key=key)["Body"].read().splitlines(True)
            body = b"".join(self._invoke(job, line) + b"\n" for line in lines)
            name = f"{outputs.key}{key.removeprefix(inputs.key)}.out"
            self._s3.put_object(Bucket=BUCKET, Key=name, Body=body)
        arn = {"TransformJobArn": f"arn:aws:sagemaker:::transform-job/{job['TransformJobName']}"}
        ending = {"TransformJobStatus": "Completed"}
        if self.files_until_failure is not None:
            ending = {"TransformJobStatus": "Failed", "FailureReason": "the instance died"}
        self.jobs[job["TransformJobName"]] = job | arn | ending | {"CreationTime": 0}
        self.job_models[job["TransformJobName"]] = self.models[job["ModelName"]]
        return arn

    def describe_transform_job(self, request):
        job = self.jobs[request["TransformJobName"]]
        return {key: value for key, value in job.items() if key != "Tags"}

    def look(self, action, /, **request):
        service, operation = action.split(":")
        if service == "service-quotas":
            return {"Quotas": [{"QuotaName": key, "Value": it} for key, it in self.quotas.items()]}
        if service == "s3":
            return getattr(self._s3, xform_name(operation))(**request)
        things = {"DescribeModel": self.models, "DescribeTransformJob": self.jobs}[operation]
        return things.get(*request.values())

    def _invoke(self, job, line):
        headers = {"Content-Type": job["TransformInput"]["ContentType"]}
        url = f"{self.container}/invocations"
        reply = httpx.post(url, content=line, headers=headers, timeout=60, trust_env=False)
        return reply.raise_for_status().content


@pytest.fixture
def s3(aws):
    keys = kms_backends["123456789012"]["us-east-1"].keys
    for arn in (KEY, f"{KEY}5"):  # moto would choose the ids.
        key = keys.pop(create_key(aws.client("kms")).partition("/")[2])
        key.id, key.arn = arn.partition("/")[2], arn
        keys[key.id] = key
    client = aws.client("s3")
    for bucket in (BUCKET, "mine"):
        client.create_bucket(Bucket=bucket)
    release = b'{"decisions": [{"name": "route-ticket"}, {"name": "triage"}]}'
    for name, body in {"release.json": release, **FILES}.items():
        client.put_object(Bucket=BUCKET, Key=f"releases/r/{name}", Body=body)
    keyed = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": KEY}
    client.put_object(Bucket=BUCKET, Key="releases/keyed/release.json", Body=release, **keyed)
    return client


@pytest.fixture
def transform(s3, server, monkeypatch, tmp_path):
    monkeypatch.setattr(staging, "SHARD_ROWS", 2)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.jsonl").write_text("\n".join([LINES[0], "{broken", *LINES[1:]]))
    with BatchTransform(s3, server.url) as service:
        monkeypatch.setenv(service.variable, service.url)
        service.deploy("cpu", "ml.c7i.xlarge")
        yield service


def batch(*arguments, endpoint="cpu", out="out.jsonl"):
    command = ["batch", *arguments, "--endpoint", endpoint, "--out", out]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def outcomes(path):
    records = map(json.loads, path.read_text().splitlines())
    return [(record["id"], record.get("code")) for record in records]


def test_every_row_has_a_line_in_order_and_bad_ones_stop_nothing(transform, tmp_path):
    done = batch("rows.jsonl", "--instances", "9", "--json")
    assert outcomes(tmp_path / "out.jsonl") == [
        ("a", None),
        ("2", "invalid_json"),
        ("long", "too_many_tokens"),
        ("é", None),
    ]
    assert done.exit_code == 2
    assert json.loads(done.stdout) == {"out": "out.jsonl", "answered": 2, "refused": 2}
    [job] = transform.jobs.values()
    assert job["TransformResources"] == {"InstanceType": "ml.c7i.xlarge", "InstanceCount": 2}
    assert job["BatchStrategy"] == "SingleRecord" and "KmsKeyId" not in job["TransformOutput"]


def test_an_s3_folder_becomes_one_csv_in_s3(transform, s3):
    for key, body in {
        "in/1.jsonl": b'{"state": "I was charged twice for my subscription."}\n',
        "in/2.jsonl.gz": gzip.compress(b'{"state": "I forgot my password and cannot sign in."}'),
        "in/_SUCCESS": b"done",
        "in-other/3.jsonl": b'{"state": "Not in the folder."}',
    }.items():
        s3.put_object(Bucket="mine", Key=key, Body=body)
    done = batch("s3://mine/in", "--decision", "route-ticket", out="s3://mine/out.csv")
    text = s3.get_object(Bucket="mine", Key="out.csv")["Body"].read().decode("utf-8-sig")
    found = [(it["id"], it["choice"], it["action"]) for it in csv.DictReader(io.StringIO(text))]
    assert (done.exit_code, found) == (0, [("1", "billing", "review"), ("2", "access", "review")])


def test_a_learned_decision_gets_its_heads_choice_and_action(transform, learned, tmp_path):
    (tmp_path / "in.csv").write_text(
        "state\nI was charged twice for my subscription.\nGlacial moraine\n"
    )
    with serve("--model", "minilm-l6", "--manifests", learned) as server:
        transform.container = server.url
        assert batch("in.csv", "--decision", "triage", out="out.csv").exit_code == 0
    first, second = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig")))
    assert (first["choice"], first["action"]) == ("billing", "automate")
    assert second["action"] != "automate"


def test_a_failed_jobs_results_are_kept_and_can_be_fetched_later(transform, tmp_path):
    transform.files_until_failure = 1
    name = batch("rows.jsonl", "--no-wait").stdout.strip()
    for _ in range(2):
        with pytest.raises(LogitgateError, match="the instance died"):
            batch("--job", name)
        codes = [code for _, code in outcomes(tmp_path / "out.jsonl")]
        assert codes == [None, "invalid_json", "not_scored", "not_scored"]


def test_a_gpu_job_gets_cuda_13s_driver_on_a_type_that_is_offered(transform):
    transform.deploy("gpu", "ml.p5.4xlarge", "ml.g5.xlarge", "ml.g4dn.xlarge")
    batch("rows.jsonl", "--no-wait", endpoint="gpu")
    [job] = transform.jobs.values()
    assert job["TransformResources"]["InstanceType"] == "ml.g5.xlarge"
    assert job["TransformResources"]["TransformAmiVersion"] == "al2-ami-sagemaker-batch-gpu-580"


def test_a_job_runs_a_copy_of_the_endpoints_model_on_an_archive_of_its_release(
    transform, s3, tmp_path
):
    network = {"Subnets": ["subnet-0000000a"], "SecurityGroupIds": ["sg-0000000a"]}
    transform.deploy("cpu", "ml.c6i.xlarge", VpcConfig=network)
    name = batch("rows.jsonl", "--no-wait").stdout.strip()
    own, copy = transform.models["cpu"], transform.job_models[name]
    assert copy["PrimaryContainer"] == {
        "Image": transform.IMAGE,
        "ModelDataUrl": "s3://{Bucket}/{Key}".format(**ARCHIVE),
        "Environment": own["PrimaryContainer"]["Environment"],
    }
    shared = [copy[key] for key in ("ExecutionRoleArn", "EnableNetworkIsolation", "VpcConfig")]
    assert shared == [ROLE, True, network]
    tags = {tag["Key"]: tag["Value"] for tag in transform.jobs[name]["Tags"]}
    assert tags == {"logitgate:release": "r", "team": "support"}
    (folder := tmp_path / "model").mkdir()
    packed = s3.get_object(**ARCHIVE)["Body"].read()
    subprocess.run(["tar", "-xzf", "-", "-C", folder], input=packed, check=True)
    assert {path: (folder / path).read_bytes() for path in FILES} == FILES
    assert json.loads((folder / "release.json").read_text())["decisions"]


def test_a_release_is_packed_once_and_an_old_archive_is_renewed_within_s3(
    transform, s3, monkeypatch
):
    def stored():
        found = s3.list_object_versions(Bucket=BUCKET, Prefix=ARCHIVE["Key"])["Versions"]
        return [version["Size"] for version in found]

    s3.put_bucket_versioning(Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"})
    assert "to pack it" in batch("rows.jsonl", "--no-wait").stderr
    assert "to pack it" not in batch("rows.jsonl", "--no-wait").stderr
    [size] = stored()
    monkeypatch.setattr(archive, "RENEW_AFTER", timedelta(0))
    assert "to pack it" not in batch("rows.jsonl", "--no-wait").stderr
    assert stored() == [size, size]


def test_a_disk_too_small_to_pack_on_is_named(transform, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=300_000))
    with pytest.raises(LogitgateError, match="set TMPDIR"):
        batch("rows.jsonl")
    assert list(transform.models) == ["cpu"] and not transform.jobs


@pytest.mark.parametrize(("instance", "volume"), [("ml.c6i.xlarge", KEY), ("ml.g6.xlarge", None)])
def test_the_environments_key_reaches_the_results_the_log_and_any_volume(
    transform, aws, instance, volume
):
    transform.deploy("keyed", instance, release="keyed")
    assert "note:" not in batch("rows.jsonl", endpoint="keyed").stderr
    [job] = transform.jobs.values()
    assert job["TransformOutput"]["KmsKeyId"] == KEY
    assert job["TransformResources"].get("VolumeKmsKeyId") == volume
    [group] = aws.client("logs").describe_log_groups()["logGroups"]
    assert group.items() >= {**LOG, "kmsKeyId": KEY, "retentionInDays": 30}.items()


@pytest.mark.parametrize(
    ("release", "key", "days", "fix"),
    [
        ("r", None, None, "put-retention-policy"),
        ("r", f"{KEY}5", 365, None),
        ("keyed", None, 30, f"associate-kms-key --kms-key-id {KEY}"),
        ("keyed", f"{KEY}5", 30, "associate-kms-key"),
        ("keyed", KEY, 7, None),
    ],
)
def test_a_log_group_that_exists_is_left_alone_and_gets_no_text_unless_it_is_fit(
    transform, aws, release, key, days, fix
):
    transform.deploy("cpu", "ml.c6i.xlarge", release=release)
    logs = aws.client("logs")
    logs.create_log_group(**LOG, **({"kmsKeyId": key} if key else {}))
    if days:
        logs.put_retention_policy(**LOG, retentionInDays=days)
    before = logs.describe_log_groups()["logGroups"]
    said = batch("rows.jsonl", "--no-wait").stderr
    assert logs.describe_log_groups()["logGroups"] == before
    assert (fix in said and "logs no text" in said) if fix else "note:" not in said
    [model] = transform.job_models.values()
    settings = Settings.from_environment(model["PrimaryContainer"]["Environment"])
    assert settings == Settings(log_text=not fix)


def test_a_jobs_model_is_deleted_once_the_job_has_ended_and_no_other_is(transform):
    transform.deploy("cpu-large", "ml.c6i.2xlarge")
    ended, running, other = (
        batch("rows.jsonl", "--no-wait", endpoint=name).stdout.strip()
        for name in ("cpu", "cpu", "cpu-large")
    )
    transform.jobs[running]["TransformJobStatus"] = "InProgress"
    transform.denied.add("DeleteModel")
    assert "Model is left" in batch("--job", ended).stderr
    transform.denied.clear()
    batch("rows.jsonl", out="again.jsonl")
    assert set(transform.models) == {"cpu", "cpu-large", running, other}


def test_a_job_takes_the_column_flags_and_stages_only_what_they_name(transform, tmp_path):
    ticket = {"ref": 7, "state": "open", "source": {"body": "I was charged twice."}}
    (tmp_path / "export.json").write_text(json.dumps({"tickets": [ticket]}))
    flags = ["--decision", "route-ticket", "--state-column", "source.body", "--id-column", "ref"]
    assert batch("export.json", *flags, out="out.csv").exit_code == 0
    assert "\n7,I was charged twice.,billing," in (tmp_path / "out.csv").read_text()


def test_a_refused_job_names_its_quota_and_leaves_no_model(transform):
    transform.quotas["ml.c7i.xlarge for transform job usage"] = 0
    with pytest.raises(AwsError, match=r'raise the quota "ml\.c7i\.xlarge for transform job usage'):
        batch("rows.jsonl")
    assert list(transform.models) == ["cpu"]


def test_a_job_that_started_although_its_reply_was_lost_keeps_its_model(transform):
    def twice(job):
        del transform.create_transform_job
        transform.carry_out("CreateTransformJob", job)
        return transform.carry_out("CreateTransformJob", job)

    transform.create_transform_job = twice
    assert batch("rows.jsonl", "--no-wait").stdout.strip() in transform.models


def test_more_instances_than_batch_transform_allows_are_not_asked_for(transform, tmp_path):
    transform.files_until_failure = 0
    (tmp_path / "many.jsonl").write_text("\n".join(LINES[:1] * 202))
    batch("many.jsonl", "--instances", "500", "--no-wait")
    [job] = transform.jobs.values()
    assert job["TransformResources"]["InstanceCount"] == 100


def test_a_job_starts_after_a_deploy_took_the_model_and_with_only_its_released_fields(transform):
    aws = Aws()
    planned = plan_job(aws, "cpu", None)
    fields = {key: getattr(planned, key) for key in ("model", "release", "instance_type")}
    for job in (TransformJob(name="mine", volume_key=None, **fields), planned):
        staging.stage(aws, ROWS[:1], job.inputs)
        job.start(aws, 1)
        transform.models.pop("cpu", None)
    assert list(transform.jobs) == ["mine", planned.name]


def test_what_cannot_work_is_refused_before_a_job_is_paid_for(transform, tmp_path):
    transform.deploy("arm", "ml.c7g.xlarge")
    transform.add("chat", {"ml.g6.xlarge": 1})
    (tmp_path / "bad.jsonl").write_text('{"state": "no question"}')
    for arguments, options, message in [
        (["rows.jsonl"], {"out": "rows.jsonl"}, "rows.jsonl exists"),
        (["rows.jsonl"], {"out": "absent/out.csv"}, "cannot write"),
        (["rows.jsonl"], {"out": "s3://mine/folder/"}, "name a file"),
        (["rows.jsonl"], {"endpoint": "arm"}, "no graviton instances"),
        (["rows.jsonl"], {"endpoint": "chat"}, "name a decision endpoint"),
        (["rows.jsonl", "--instance", "ml.g5.xlarge"], {}, "cannot run this cpu release"),
        (["bad.jsonl", "--decision", "route-tiket"], {}, 'did you mean "route-ticket"'),
        (["bad.jsonl"], {}, "no usable rows; bad.jsonl:1"),
        (["s3://mine/absent"], {}, "no usable rows"),
        ([], {}, "give a SOURCE"),
    ]:
        with pytest.raises(InputError, match=message):
            batch(*arguments, **options)
    assert not transform.jobs


def test_the_server_answers_each_line_of_a_job_that_someone_else_made(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
        assert http.get("/execution-parameters").json()["BatchStrategy"] == "SINGLE_RECORD"
        body = "\r\n".join(
            [f"\ufeff{LINES[0]}", "", f'{LINES[0]}, "deadline_ms": 1', "[]", LINES[2]]
        )
        reply = http.post(
            "/invocations", content=body, headers={"Content-Type": "application/jsonlines"}
        )
    records = [json.loads(line) for line in reply.content.splitlines()]
    assert [record.get("code") for record in records] == [
        None,
        "invalid_json",
        "invalid_request",
        None,
    ]
