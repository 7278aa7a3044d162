"""Does what the CDK's command line does, in this process and on the mock's clock."""

import hashlib
import io
import json
import time
import zipfile

import aws_cdk as cdk

from logitgate.aws.cdk import CdkError, stack_templates
from logitgate_stacks import add_environments
from tests.rehearsal.cloud.calls import Caller, RefusalError
from tests.support import assembly

ASSETS = "cdk-hnb659fds-assets-{0.account}-{0.region}"


class Synthesizer:
    """Synthesizes each state of the manifests once."""

    def __init__(self, folder):
        self._folder = folder

    def __call__(self, manifests, context):
        files = sorted(it for it in manifests.rglob("*") if it.is_file())
        state = [context, [(it.relative_to(manifests), it.read_bytes()) for it in files]]
        folder = self._folder / hashlib.sha256(repr(state).encode()).hexdigest()[:16]
        if not folder.exists():
            given = {**assembly.Assembly.CONTEXT, "manifests": str(manifests), **context}
            add_environments(app := cdk.App(outdir=str(folder), context=given))
            app.synth(skip_validation=True)
        return folder


class LightAssembly:
    """Stands for `logitgate.aws.cdk.Assembly`, once its first three arguments are given."""

    def __init__(self, cloud, place, synthesize, manifests, _=None, context=None):
        self._cloud, self._place = cloud, place
        self._folder = synthesize(manifests, context or {})
        self.stacks = self._paths = stack_templates(self._folder)

    def template(self, stack):
        return json.loads(self._paths[stack].read_bytes())

    def deploy(self, path, parameters=None, *, stop=lambda: False, imports=False):
        name, template = self._name(path), self.template(path)
        stacks, key = self._cloud.cloudformation.stacks, (self._place, name)
        if key in stacks and stacks[key].status == "ROLLBACK_COMPLETE":
            self._call("DeleteStack", StackName=name)
            self._wait(stacks[key], stop)
        if key in stacks and stacks[key].template == template and stacks[key].at_rest.is_set():
            return
        change = {"StackName": name, "ChangeSetName": "cdk"}
        given = [{"ParameterKey": k, "ParameterValue": v} for k, v in (parameters or {}).items()]
        self._call(
            "CreateChangeSet",
            **change,
            ChangeSetType="UPDATE" if key in stacks else "CREATE",
            TemplateURL=self._upload(path),
            Parameters=given,
            Capabilities=["CAPABILITY_NAMED_IAM"],
            ImportExistingResources=imports,
        )
        self._call("ExecuteChangeSet", **change)
        if self._wait(stack := stacks[key], stop) not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
            reasons = filter(None, (it["ResourceStatusReason"] for it in stack.events))
            raise CdkError(f"{name} is {stack.status}: {'; '.join(reasons)}")

    def _name(self, path):
        artifacts = json.loads((self._paths[path].parent / "manifest.json").read_bytes())
        [found] = [it for it in artifacts["artifacts"].values() if it.get("displayName") == path]
        return found["properties"]["stackName"]

    def _upload(self, path):
        """Uploads the stack's assets, and returns the address of its template."""
        s3, bucket = self._cloud.client("s3", self._place), ASSETS.format(self._place)
        stored = [it["Key"] for it in s3.list_objects_v2(Bucket=bucket).get("Contents", [])]
        listing = self._paths[path].with_suffix("").with_suffix(".assets.json")
        for asset in json.loads(listing.read_bytes())["files"].values():
            source = listing.parent / asset["source"]["path"]
            [key] = {it["objectKey"] for it in asset["destinations"].values()}
            if source == self._paths[path]:
                url = f"https://s3.amazonaws.com/{bucket}/{key}"
            if key not in stored:
                s3.put_object(Bucket=bucket, Key=key, Body=_packed(source))
        return url

    def _call(self, operation, **request):
        try:
            self._cloud.call(Caller(self._place), "cloudformation", operation, request)
        except RefusalError as refusal:
            raise CdkError(refusal.args[-1]) from None

    def _wait(self, stack, stop):
        while not (stack.at_rest.is_set() or stop()):
            time.sleep(10)
        return stack.status


def _packed(source):
    if source.is_file():
        return source.read_bytes()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for file in source.rglob("*"):
            archive.write(file, file.relative_to(source))
    return packed.getvalue()
