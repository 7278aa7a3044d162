import pytest
import yaml

from logitgate.aws.names import pipeline_role
from logitgate.errors import FileError
from logitgate.manifest.pipeline import load_pipeline
from tests.support.deployment import deployment
from tests.support.manual import Page
from tests.support.processes import ROOT, logitgate

GITHUB = "arn:aws:iam::111111111111:oidc-provider/token.actions.githubusercontent.com"
CONNECTION = "arn:aws:codeconnections:us-east-1:111111111111:connection/1"


def aws(**keys):
    return {"repository": "acme/ml", "codepipeline": {"connection": CONNECTION, **keys}}


def gitlab(subject="project_path:acme/ml:ref_type:branch:ref:main", environment="dev"):
    return {"issuer": {"url": "https://gitlab.com", "subjects": {environment: [subject]}}}


def test_only_the_environment_before_the_gate_trusts_a_certifying_job(tmp_path):
    manifest = deployment(tmp_path, repository="acme/ml")
    pipeline = load_pipeline(manifest)
    assert pipeline.subjects(manifest, "prod") == ("repo:acme/ml:environment:prod",)
    assert pipeline.subjects(manifest, "staging") == (
        "repo:acme/ml:environment:staging",
        "repo:acme/ml:environment:staging_certify",
    )


def test_a_newer_repositorys_subject_carries_both_ids(tmp_path):
    manifest = deployment(tmp_path, repository="acme/ml", owner_id=12, repository_id=345)
    subjects = load_pipeline(manifest).subjects(manifest, "dev")
    assert subjects == ("repo:acme@12/ml@345:environment:dev",)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"branch": "main"}, 'add the key "repository"'),
        ({"repository": "https://github.com/acme/ml"}, "write OWNER/NAME"),
        ({"repository": "acme/ml.git"}, "write OWNER/NAME"),
        ({"repository": "acme/*"}, "write OWNER/NAME"),
        ({"repositry": "acme/ml"}, 'did you mean "repository"'),
        ({"repository": "acme/ml", "owner_id": 1}, "both ids or neither"),
        ({"repository": "acme/ml", "branch": "a b"}, "is not a branch"),
        ({"repository": "acme/ml", "approve": ["prd"]}, 'did you mean "prod"'),
        ({"repository": "acme/ml", "approve": "prod"}, "write a list"),
        ({"repository": "acme/ml", "certify_in": "qa"}, '"qa" is not an environment'),
        ({"repository": "acme/ml", "certify_in": "prod"}, "prod is gated"),
        ({"repository": "acme/ml"} | gitlab(), "remove one of the two"),
        (gitlab() | {"providers": [GITHUB]}, "another issuer's"),
        (gitlab(environment="qa"), '"qa" is not an environment'),
        (gitlab("*"), "not one project's subject"),
        (gitlab("project_path:acme/*"), "not one project's subject"),
        (gitlab("project_path:acme/ml*"), "not one project's subject"),
        (gitlab("project_path:acme/team/*"), "not one project's subject"),
        ({"issuer": {"url": "gitlab.com", "subjects": {"dev": ["a"]}}}, "its https:// URL"),
        ({"issuer": {"subject": {}}}, 'did you mean "subjects"'),
        ({"repository": "acme/team/ml"}, "in no subgroup"),
        ({"codepipeline": {"connection": CONNECTION}}, 'add the key "repository"'),
        (aws(connection="github"), "not a connection's ARN"),
        (aws(conection="github"), 'did you mean "connection"'),
        (aws() | gitlab(), "signs in without OIDC"),
        (aws(approval_topic="arn:aws:sns:eu-west-1:111111111111:a"), "name a topic there"),
        (aws(manifests="ml/../.."), "not a folder in the repository"),
        (aws(manifests="$(ml)"), "not a folder in the repository"),
    ],
)
def test_a_faulty_file_names_its_line_and_the_fix(tmp_path, keys, message):
    with pytest.raises(FileError, match=r"pipeline\.yaml:\d+: ") as error:
        load_pipeline(deployment(tmp_path, **keys))
    assert message in str(error.value)


def test_accounts_are_named_for_every_environment_or_none(tmp_path):
    manifest = deployment(tmp_path, {"a": {"account": "1" * 12}, "b": {}}, repository="acme/ml")
    with pytest.raises(FileError, match=r"account of b\b"):
        load_pipeline(manifest)


def test_codepipeline_has_a_stage_for_48_environments_and_needs_no_ids(tmp_path):
    environments = {f"e{number}": {} for number in range(49)}
    with pytest.raises(FileError, match="room for 48 environments"):
        load_pipeline(deployment(tmp_path, environments, **aws()))
    del environments["e0"]
    assert load_pipeline(deployment(tmp_path, environments, **aws())).warning is None


def test_a_file_saved_on_windows_reads_the_same_and_validate_checks_it(tmp_path):
    manifest, path = deployment(tmp_path), tmp_path / "pipeline.yml"
    assert load_pipeline(manifest) is None
    path.write_bytes("version: 1\r\nrepository: Acme/ML\r\n".encode("utf-8-sig"))
    assert load_pipeline(manifest).repository == "Acme/ML"
    path.write_text("version: 1\nrepository: acme\n")
    done = logitgate("validate", "--manifests", tmp_path)
    assert done.returncode == 2 and done.stderr.startswith(f"{path}:2: ")


def test_the_manuals_examples_are_sound(tmp_path):
    *settings, jobs = map(yaml.safe_load, Page(ROOT / "docs/ci.md").blocks("yaml"))
    github, _, other = (load_pipeline(deployment(tmp_path, **keys)) for keys in settings)
    assert github.repository and jobs[".aws"]["id_tokens"]["AWS_TOKEN"]["aud"] == other.audience
    assert jobs[".aws"]["variables"]["AWS_ROLE_ARN"].endswith(pipeline_role("$TARGET"))
