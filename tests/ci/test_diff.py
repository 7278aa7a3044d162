import json
import re

import aws_cdk as cdk
import pytest

from logitgate.ci.diff import diff_markdown
from logitgate.errors import InputError
from tests.support.processes import ROOT


def synth(folder, **queues):
    """A stage for each keyword, with queues at three depths that are tagged with its value."""
    app = cdk.App(outdir=str(folder), context={"aws:cdk:enable-asset-metadata": True})
    for name, value in queues.items():
        stack = cdk.Stack(cdk.Stage(app, name), "Endpoints")
        properties = {"Tags": [{"Key": "release", "Value": value}]}
        inner = cdk.NestedStack(stack, "Inner")
        scopes = {"Queue": stack, "Deep": inner, "Deeper": cdk.NestedStack(inner, "Inner")}
        for id, scope in scopes.items():
            cdk.CfnResource(scope, id, type="AWS::SQS::Queue", properties=properties)
    app.synth()
    return folder


def test_the_real_cdk_diff_runs_without_credentials_and_text_stays_in_its_fence(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(ROOT)
    base = synth(tmp_path / "base", dev="before", gone="1", same="1")
    head = synth(tmp_path / "head", dev="```<h1>", new="1", same="1")
    text = diff_markdown(base, head)
    _, diff, closing = text.split("````")
    assert "dev/Endpoints changes" in text and '"before"' in diff and "```<h1>" in diff
    assert "**gone/Endpoints** leaves the app" in closing and "**new/Endpoints** is new" in closing
    assert {"[~] AWS::SQS::Queue Deep", "[~] AWS::SQS::Queue Deeper"} < set(diff.splitlines())
    assert "same/" not in text
    assert re.search("no summary.*base.*older", text)
    assert diff_markdown(base, base).endswith("No template changes.\n\n")


def test_many_long_diffs_fit_in_a_step_summary(tmp_path, monkeypatch):
    monkeypatch.setattr("logitgate.ci.diff._cdk_diff", lambda *_: "│ ├─ └─ │\n" * 20_000)
    for side in ("base", "head"):
        (folder := tmp_path / side).mkdir()
        (folder / "t.json").write_text(json.dumps({"Description": side}))
        stack = {"type": "aws:cloudformation:stack", "properties": {"templateFile": "t.json"}}
        artifacts = {f"stack{number}": stack for number in range(40)}
        (folder / "manifest.json").write_text(json.dumps({"artifacts": artifacts}))
    text = diff_markdown(tmp_path / "base", tmp_path / "head")
    assert text.count("more characters") == 40 and len(text.encode()) < 1 << 20


def test_a_folder_without_an_app_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="npx cdk synth"):
        diff_markdown(tmp_path, tmp_path)
