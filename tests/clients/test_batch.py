"""`logitgate batch`, with moto's S3, and a Batch Transform that feeds the real server."""

import csv
import gzip
import io
import json

import httpx
import pytest
from botocore.validate import validate_parameters
from typer.testing import CliRunner

from logitgate.aws.s3 import S3Location
from logitgate.bulk.batch import staging
from logitgate.bulk.sample_rows import words
from logitgate.cli import app
from logitgate.errors import InputError, LogitgateError
from tests.support.aws_services import SageMaker
from tests.support.processes import serve
from tests.support.rows import row

BUCKET = "logitgate-dev-bucket"
ROWS = [row(id="a"), row(id="long", state=words(600)), row(id="é", state="I cannot sign in.\u2028")]
LINES = [json.dumps(item, ensure_ascii=False) for item in ROWS]


class BatchTransform(SageMaker):
    """Runs a job as it is created: a request for each line, and an output for each whole file."""

    def __init__(self, s3, container):
        super().__init__()
        self.jobs, self.files_until_failure = {}, None
        self._s3, self.container = s3, container

    def deploy(self, name, *pools):
        self.add(name, dict.fromkeys(pools, 1), environment={"LOGITGATE_IMAGE": self.IMAGE})
        source = {"S3Uri": f"s3://{BUCKET}/releases/r/", "S3DataType": "S3Prefix"}
        source = {"S3DataSource": source | {"CompressionType": "None"}}
        self.models[name]["PrimaryContainer"]["ModelDataSource"] = source

    def create_transform_job(self, job):
        validate_parameters(job, self._model.operation_model("CreateTransformJob").input_shape)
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
        if self.files_until_failure:
            ending = {"TransformJobStatus": "Failed", "FailureReason": "the instance died"}
        self.jobs[job["TransformJobName"]] = job | arn | ending | {"CreationTime": 0}
        return arn

    def describe_transform_job(self, request):
        return self.jobs[request["TransformJobName"]]

    def _invoke(self, job, line):
        headers = {"Content-Type": job["TransformInput"]["ContentType"]}
        url = f"{self.container}/invocations"
        reply = httpx.post(url, content=line, headers=headers, timeout=60, trust_env=False)
        return reply.raise_for_status().content


@pytest.fixture
def s3(aws):
    client = aws.client("s3")
    for bucket in (BUCKET, "mine"):
        client.create_bucket(Bucket=bucket)
    release = b'{"decisions": [{"name": "route-ticket"}, {"name": "triage"}]}'
    client.put_object(Bucket=BUCKET, Key="releases/r/release.json", Body=release)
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
    assert (job["ModelName"], job["BatchStrategy"]) == ("cpu", "SingleRecord")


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
