"""A deployment repository, and the commands that a person or CI would run in it."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from logitgate.aws import names
from logitgate.manifest.edit import apply_changes
from logitgate_build.artifacts import Pin
from tests.rehearsal.cloud import codepipeline
from tests.rehearsal.cloud.calls import Place
from tests.support.processes import LOGITGATE, ROOT

ONE, TWO = Place("111111111111", "us-east-1"), Place("222222222222", "eu-west-1")
TYPE, OTHER_TYPE = "ml.c7i.xlarge", "ml.c6i.xlarge"
WEIGHTS = "weights"
COLD_APP = f"--app={shlex.quote(sys.executable)} app.py"
"""Has the CDK start the app in a process of its own, as it does for users."""


class Project:
    def __init__(self, cloud, folder, runtime, app):
        self.cloud, self.folder, self.manifests = cloud, folder, folder / "manifests"
        self.places, self.roles, self._variables = {}, set(), {}
        if not self.manifests.exists():  # Otherwise logitgate init has written the repository.
            (self.manifests / "environments").mkdir(parents=True)
            for name in ("app.py", "cdk.json"):
                shutil.copy(ROOT / name, folder)
        (folder / "node_modules").symlink_to(ROOT / "node_modules")
        settings = json.loads((folder / "cdk.json").read_text())
        (folder / "cdk.json").write_text(json.dumps(settings | {"app": app}))
        self.edit("runtimes.yaml", runtimes={"cpu": runtime})

    def edit(self, file, **changes):
        apply_changes(self.manifests / file, changes)

    def environment(self, name, place, **keys):
        self.places[name] = place
        endpoints = {"cpu": {"model": "decider", "runtime": "cpu", "instances": [TYPE]}}
        where = {"account": place.account, "region": place.region}
        self.edit(f"environments/{name}.yaml", **{**where, "endpoints": endpoints, **keys})

    def pin(self, gguf, prompt="plain-v1", name="decider", **changes):
        pin, s3 = Pin.of(gguf), self.cloud.client("s3", ONE)
        key = f"{pin.sha256}.gguf"
        if not s3.list_objects_v2(Bucket=WEIGHTS, Prefix=key)["KeyCount"]:
            s3.put_object(Bucket=WEIGHTS, Key=key, Body=gguf.read_bytes())
        entry = {"source": f"s3://{WEIGHTS}/{key}", "sha256": pin.sha256, "bytes": pin.bytes}
        entry |= {"license": "apache-2.0", "prompt": prompt, **changes}
        self.edit("models.yaml", models={name: entry})
        return pin.sha256

    def add_door(self):
        """Adds a decision whose every case is right for a model that picks the first option."""
        (folder := self.manifests / "decisions").mkdir()
        options = "[{id: open, description: Open}, {id: shut, description: Shut, abstain: true}]"
        keys = f"version: 1\nquestion: Door?\noptions: {options}\ncases: door.csv\nmax_error: 0.1\n"
        (folder / "door.yaml").write_text(keys)
        cases = "".join(f"d{n},open\n" for n in range(120))
        (folder / "door.csv").write_text(f"state,label\n{cases}")

    def git(self, *arguments, given=None):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        who += ["-c", "commit.gpgSign=false"]
        return subprocess.check_output(["git", *who, *arguments], cwd=self.folder, input=given)

    def push(self, **where):
        """Commits the app and the manifests, and returns the execution that their push starts."""
        self.git("init", "--quiet")
        self.git("add", "app.py", "cdk.json", "manifests")
        self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return codepipeline.push(self.cloud, self.folder, **where)

    def cdk(self, environment, *arguments, status=0, **variables):
        """As an administrator of that environment's account."""
        command = ["node", ROOT / "node_modules/aws-cdk/bin/cdk", *arguments]
        given = self.cloud.variables(self.places[environment]) | variables
        return self.finish(self._start(command, given), status)

    def deploy(self, environment, *options, **outcome):
        stacks = f"{environment}/*"
        return self.cdk(
            environment, "deploy", stacks, "--require-approval=never", *options, **outcome
        )

    def start(self, environment, *arguments):
        """In the environment's pipeline role, if it has one."""
        place = self.places[environment]
        role = f"arn:aws:iam::{place.account}:role/{names.pipeline_role(environment)}"
        variables = self.cloud.variables(place, role if environment in self.roles else None)
        keys = f"aws_access_key_id={self.cloud.iam.key(ONE.account)}\naws_secret_access_key=mock"
        (profiles := self.cloud.folder / "credentials").write_text(f"[one]\n{keys}\n")
        variables["AWS_SHARED_CREDENTIALS_FILE"] = str(profiles)
        return self._start([*LOGITGATE, *arguments], variables)

    def logitgate(self, environment, *arguments, status=0):
        return self.finish(self.start(environment, *arguments), status)

    def ask(self, environment, body, endpoint="cpu"):
        place = self.places[environment]
        reply = self.cloud.sagemaker.invoke(
            place, names.endpoint_name(environment, endpoint), json.dumps(body).encode()
        )
        assert reply.status_code == 200, reply.data
        return reply.json

    def bucket(self, environment):
        place = self.places[environment]
        return names.bucket_name(environment, place.account, place.region)

    def stored(self, environment, prefix=""):
        """Each object's ETag."""
        s3 = self.cloud.client("s3", self.places[environment])
        found = s3.list_objects_v2(Bucket=self.bucket(environment), Prefix=prefix)
        return {item["Key"]: item["ETag"] for item in found.get("Contents", [])}

    def read(self, environment, key):
        s3 = self.cloud.client("s3", self.places[environment])
        return json.load(s3.get_object(Bucket=self.bucket(environment), Key=key)["Body"])

    def entries(self, environment):
        return [self.read(environment, key) for key in self.stored(environment, "history/entries/")]

    def stack(self, environment, part="endpoints"):
        key = (self.places[environment], names.stack_name(environment, part))
        return self.cloud.cloudformation.stacks.get(key)

    @contextmanager
    def running(self, variables, **settings):
        """With more variables for every command, and other settings in cdk.json."""
        saved = (path := self.folder / "cdk.json").read_text()
        path.write_text(json.dumps(json.loads(saved) | settings))
        self._variables = variables
        yield
        self._variables = {}
        path.write_text(saved)

    @contextmanager
    def wrecked(self):
        """With no manifest that loads, and no app."""
        paths = [self.manifests / "models.yaml", self.folder / "app.py"]
        saved = {path: path.read_bytes() for path in paths}
        for path in paths:
            path.write_text("<<<<<<< HEAD\n")
        yield
        for path, content in saved.items():
            path.write_bytes(content)

    def _start(self, command, variables):
        print(f"{time.strftime('%T')} $ {shlex.join(map(str, command[2:]))}", flush=True)
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=variables | self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def output(self, process):
        """Waits for its end."""
        output = process.communicate()[0]
        print(f"{output}{time.strftime('%T')} exit status {process.returncode}", flush=True)
        return output

    def finish(self, process, status):
        output = self.output(process)
        assert process.returncode == status, output[-3000:]
        return output
