"""The rehearsal's mock of AWS, without what takes real time: builds, images and containers.

Stacks, endpoints, handlers, roles and the table of rules are the rehearsal's own.
"""

import base64
import io
import json
import zipfile
from types import SimpleNamespace

import httpx

from logitgate_adapter.contract.release import Release
from logitgate_build import layout
from logitgate_build.context import private_repository
from tests.rehearsal.cloud.codebuild import CodeBuild
from tests.rehearsal.cloud.ecr import DOCKER_V2, Ecr
from tests.rehearsal.cloud.gateway import Cloud
from tests.support.aws_rules.models import split_uri
from tests.support.file_server import Answer

SERVER_FLAGS = ["ctx-size", "parallel", "n-predict", "threads", "embeddings"]


class MemoryEcr(Ecr):
    def __init__(self, cloud):
        super().__init__(cloud)
        self._manifests = {}

    def manifest(self, place, name, reference):
        text = self._manifests.get((self._path(place, name), reference))
        return text and httpx.Response(200, content=text, headers={"content-type": DOCKER_V2})

    def list_images(self, caller, request):
        path = self._path(caller.place, request["repositoryName"])
        return {"imageIds": [{"imageTag": tag} for held, tag in self._manifests if held == path]}

    def retag(self, place, name, tag, text):
        for reference in (tag, self.digest(text)):
            self._manifests[self._path(place, name), reference] = text


class InstantBuilds(CodeBuild):
    """A build writes its output at once. In place of a model's bytes, it writes how many."""

    def _run(self, place, _, build, variables):
        s3 = self._cloud.client("s3", place)

        def read(uri):
            bucket, key = split_uri(uri)
            return s3.get_object(Bucket=bucket, Key=key)["Body"].read()

        job = json.loads(read(variables["LOGITGATE_JOB"]))
        if job["kind"] == "release":
            if "release_zip" in job:
                release = zipfile.ZipFile(io.BytesIO(read(job["release_zip"]))).read("release.json")
            else:
                release = base64.b64decode(job["release_base64"])
            keys = layout.release_keys(job["release_id"])
            files = dict(zip(keys, [str(job["model"]["bytes"]), release], strict=True))
        else:
            repository = private_repository(job["repository"])[2]
            self._cloud.ecr.retag(place, repository, job["tag"], job["tag"].encode())
            files = {layout.provenance_key(job["tag"]): json.dumps({"flags": SERVER_FLAGS})}
        for key, body in files.items():
            s3.put_object(Bucket=job["bucket"], Key=key, Body=body)
        build["buildStatus"] = "SUCCEEDED"

    def _begin(self, *arguments):
        self._run(*arguments)


class EchoEngine:
    """Its containers say which release and image they run, and always pick the first option."""

    registry, hardware = "memory", "none"

    def __init__(self, web):
        self._web = web

    def serve(self, _, folder, variables):
        release = Release.read(folder / "release.json")
        model = {
            "release": release.id,
            "gguf": {"sha256": release.sha256},
            "image": variables.get("LOGITGATE_IMAGE"),
            "hardware": self.hardware,
            "name": release.model,
            "gpu_offload_requested": release.device == "cuda",
        }

        def answer(request):
            if not (row := json.loads(request.body).get("decision")):
                return Answer(b'{"choices": [{}], "usage": {"completion_tokens": 1}}')
            options = [it["id"] for it in row["options"]]
            scores = [1.0] + [0.0] * (len(options) - 1)
            result = {"id": row["id"], "option_ids": options, "model": model}
            result |= {"probabilities": scores, "option_logits": scores}
            return Answer(json.dumps({"result": result}).encode())

        self._web.routes[f"/{folder.name}/invocations"] = answer
        url = f"{self._web.url}/{folder.name}"
        return SimpleNamespace(
            url=url, model_folder=folder, sha256=release.sha256, stop=lambda: None
        )


class LightCloud(Cloud):
    def __init__(self, folder, web):
        super().__init__(folder, EchoEngine(web), ecr=MemoryEcr, builds=InstantBuilds)

    def now(self):
        return self.clock.now

    def look(self, place, action, /, **request):
        """A rule sees a model with the size that it stands for."""
        found = super().look(place, action, **request)
        for item in (found or {}).get("Contents", []):
            if item["Key"].endswith(".gguf"):
                stored = {"Bucket": request["Bucket"], "Key": item["Key"]}
                item["Size"] = int(self.client("s3", place).get_object(**stored)["Body"].read())
        return found
