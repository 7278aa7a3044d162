"""An environment called dev on the light mock, and what a person or CI does to it."""

import copy
import hashlib
import json
import os
import threading
import time
from functools import partial

import boto3

from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.aws.cloudformation import Stack
from logitgate.aws.instances import INSTANCE_TYPES
from logitgate.aws.s3 import Bucket
from logitgate.errors import LogitgateError
from logitgate.manifest import load_manifest
from logitgate.operations.doctor import doctor
from logitgate.operations.findings import CheckStatus
from logitgate.promotion.history import History
from logitgate.promotion.promote import Promotion
from logitgate.promotion.rollback import rollback
from logitgate.releases.candidate import Candidate
from tests.lifecycle.assembly import ASSETS, LightAssembly
from tests.rehearsal.cloud.ecr import DOCKER_V2
from tests.rehearsal.cloud.resources import create_bucket
from tests.support.account import COMMIT, DIGEST, IMAGE, IMAGE_PATH
from tests.support.file_server import Answer
from tests.support.hub import plausible_gguf

TYPE, OTHER_TYPE = "ml.c6i.xlarge", "ml.c7i.xlarge"
DOOR = {"question": "Open?", "options": [{"id": it, "description": it} for it in ("open", "shut")]}
VPC = {"subnets": ["subnet-0000000a", "subnet-0000000b"], "security_groups": ["sg-0000000a"]}
CANDIDATE = Candidate(
    id="0123abcd", host="dev", environment="dev", endpoint="a", instance_type=TYPE
)
_HEADER = plausible_gguf()
_REAL_SLEEP, _LEAST_SLEEP = time.sleep, 50


class KilledError(BaseException):
    """Ends a command as SIGKILL would: its credentials are void, so nothing that it does counts."""


class Site:
    """`keys` are the environment's, and `models` and `decisions` the manifest's. Change them."""

    def __init__(self, cloud, place, web, folder, synthesize):
        self.cloud, self.place, self._web, self.folder = cloud, place, web, folder
        self.assembly = partial(LightAssembly, cloud, place, synthesize)
        self.keys, self.models, self.decisions = {"endpoints": {}}, {}, {}
        runtime = {"repository": f"{web.host}/dlc", "tag": "v1", "digest": DIGEST}
        self.runtimes = {"cpu": runtime, "cuda": runtime}
        self.deployed = None
        """The environment's keys at the last `cdk_deploy` that succeeded."""
        self._triggers, self._role, self._thread = [], None, threading.current_thread()
        web.routes[IMAGE_PATH] = Answer(IMAGE, headers={"Content-Type": DOCKER_V2})
        cloud.quotas |= {f"{name} for endpoint usage": 100 for name in INSTANCE_TYPES}
        cloud.quotas["Number of instances across active endpoints"] = 100
        create_bucket(cloud, place, ASSETS.format(place))
        version = {"Name": "/cdk-bootstrap/hnb659fds/version", "Value": "28", "Type": "String"}
        cloud.client("ssm", place).put_parameter(**version)

    def pin(self, name, version="", size=10**6):
        sha256 = hashlib.sha256(f"{name}{version}{size}".encode()).hexdigest()
        length = {"Content-Length": str(size)}
        answer = Answer(_HEADER, headers=length, declares_length=False)
        self._web.routes[f"/org/repo/resolve/{COMMIT}/{sha256}.gguf"] = answer
        pin = {"source": f"hf://org/repo@{COMMIT}/{sha256}.gguf", "sha256": sha256, "bytes": size}
        self.models[name] = {**pin, "license": "mit", "prompt": "plain-v1"}
        return sha256

    def add(self, name, **keys):
        """Adds an endpoint with a model of the same name, and returns its keys."""
        self.pin(name)
        plain = {"model": name, "runtime": "cpu", "instances": [TYPE]}
        return self.keys["endpoints"].setdefault(name, plain | keys)

    def state(self):
        return copy.deepcopy((self.keys, self.models, self.decisions))

    def restore(self, state):
        self.keys, self.models, self.decisions = copy.deepcopy(state)

    def save(self):
        """Writes the manifest, and returns it."""
        files = {
            "runtimes": {"runtimes": self.runtimes},
            "models": {"models": self.models},
            "environments/dev": self.keys,
            **{f"decisions/{name}": keys for name, keys in self.decisions.items()},
        }
        for path in self.folder.glob("decisions/*"):
            path.unlink()
        for name, keys in files.items():
            (path := self.folder / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"version": 1, **keys}))
        return load_manifest(self.folder)

    def use_pipeline_role(self):
        """Deploys the role that CI gets, and runs every later command in it."""
        self.save()
        (pipeline := self.folder / "pipeline.yaml").write_text("version: 1\nrepository: a/b\n")
        self.sign_in()
        assembly = self.assembly(self.folder)
        assembly.deploy(next(it for it in assembly.stacks if it.startswith("Pipeline")))
        pipeline.unlink()
        self._role = f"arn:aws:iam::{self.place.account}:role/{names.pipeline_role('dev')}"

    def sign_in(self, *, admin=False):
        self._deadline = self.cloud.clock.seconds + 12 * 3600
        boto3.DEFAULT_SESSION = None
        os.environ.update(self.cloud.variables(self.place, None if admin else self._role))

    def cdk_deploy(self):
        self.sign_in(admin=True)
        self.save()
        for stack in ("dev/Storage", "dev/Endpoints"):
            self.assembly(self.folder).deploy(stack)
        self.deployed = copy.deepcopy(self.keys)

    def doctor(self):
        self.sign_in()
        findings = doctor(self.save(), "dev")
        assert CheckStatus.UNKNOWN not in [it.state for it in findings], findings
        return findings

    def promote(self, **options):
        self.sign_in()
        return Promotion(self.save(), "dev", print, **options).run()

    def rollback(self):
        self.sign_in()
        return rollback(Aws(), "dev", print)

    def kill(self):
        self.cloud.iam.revoke(os.environ["AWS_ACCESS_KEY_ID"])
        raise KilledError

    def history(self):
        self.sign_in(admin=True)
        return History(Bucket.of(Aws(), "dev"))

    def stack_client(self):
        self.sign_in(admin=True)
        return Stack(Aws(), self.stack.name)

    def endpoint(self, name):
        return self.cloud.sagemaker.endpoints.get((self.place, names.endpoint_name("dev", name)))

    def status(self, name):
        return (endpoint := self.endpoint(name)) and endpoint.status

    @property
    def stack(self):
        return self.cloud.cloudformation.stacks.get((self.place, "logitgate-dev-endpoints"))

    def slow_down(self, name, phase, seconds):
        """Makes an endpoint's next phase of this kind last so long."""
        self.cloud.sagemaker.delays[names.endpoint_name("dev", name), phase] = seconds

    def when(self, condition, action):
        """Acts once, while a command waits, as soon as the condition holds."""
        self._triggers.append((condition, action))

    @property
    def triggered(self):
        return not self._triggers

    def sleep(self, seconds):
        """Stands for `time.sleep`. Time passes on the mock's clock while a command waits."""
        if threading.current_thread() is not self._thread:
            return _REAL_SLEEP(seconds)
        # A sleep may last longer than it asks, and fewer polls make the tests quicker.
        for _ in range(max(int(seconds), _LEAST_SLEEP) // 10):
            self.cloud.clock.advance(10)
            self._pull_triggers()
        assert not self.cloud.crashes
        assert self.cloud.clock.seconds < self._deadline, "a command waits for ever"
        return None

    def _pull_triggers(self):
        for trigger in list(self._triggers):
            if trigger in self._triggers and trigger[0]():
                self._triggers.remove(trigger)
                try:
                    trigger[1]()
                except LogitgateError as error:  # The waiting command must not take it for its own.
                    raise AssertionError(error) from error

    def served(self):
        """The checksum of each endpoint's model, as the account would run it and bill for it."""
        return {
            endpoint.name.removeprefix("logitgate-dev-"): container.sha256
            for endpoint in self.cloud.sagemaker.endpoints.values()
            if (container := (endpoint.component or endpoint.fleet).container)
        }

    def configs(self):
        deployed = [it for it in self.keys["endpoints"] if self.endpoint(it)]
        return {it: self.endpoint(it).fleet.config["EndpointConfigName"] for it in deployed}

    def wanted(self):
        endpoints = self.keys["endpoints"].items()
        return {name: self.models[it["model"]]["sha256"] for name, it in endpoints}
