import json
import re
import shutil
import subprocess
import sys
import tarfile
import textwrap
import zipfile
from importlib.metadata import version

import pytest

from logitgate.certification.default_model import ENGLISH
from logitgate.ci.starter import (
    SHIPPED,
    Requirement,
    installed_requirement,
    requirement_for,
    upgrade_repository,
    write_repository,
)
from logitgate.ci.workflows import stale_workflows
from logitgate.errors import InputError
from logitgate.manifest import load_manifest
from logitgate.operations.costs import monthly_range
from logitgate.promotion.each_pool import plan_candidates
from tests.support.processes import ROOT, logitgate

PINNED = Requirement("logitgate==1")
SECRET = "account-987654321098"


def test_a_new_repository_is_valid_and_keeps_the_users_readme(tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    done = logitgate("init", tmp_path, "--json")
    report = json.loads(done.stdout)
    assert report["kept"] == ["README.md"] and (tmp_path / "README.md").read_text() == "Mine"
    assert {"app.py", "cdk.json", "package-lock.json", ".gitignore"} < set(report["written"])
    manifest = load_manifest(tmp_path / "manifests")
    assert not stale_workflows(manifest, tmp_path / ".github/workflows")
    assert re.search(r"requirements\.txt.*git URL", done.stderr)
    checked = logitgate("validate", cwd=tmp_path)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert logitgate("gate", "prod", cwd=tmp_path).returncode == 0


def test_the_start_is_small_gated_retained_and_tested_on_one_instance(tmp_path):
    done = logitgate("init", tmp_path)
    manifest = load_manifest(tmp_path / "manifests")
    assert list(manifest.endpoints) == ["dev/cpu", "prod/cpu"] and not manifest.decisions
    assert {it.model for it in manifest.endpoints.values()} == {ENGLISH}
    prod = manifest.environments["prod"]
    assert prod.gate and prod.retains("prod") and prod.promote_from == "dev"
    assert max(monthly_range(manifest.endpoints.values())) < 200
    assert "  dev: $74\n  prod: $74\n" in done.stdout
    assert [it.instance_type for it in plan_candidates(manifest, "dev")] == ["ml.c6i.large"]
    assert (
        "certify --all --each-pool --accept-first --in dev --for dev --for prod"
        in (tmp_path / ".github/workflows/logitgate-certify.yml").read_text()
    )
    steps = textwrap.dedent(done.stdout.partition(" to prod:\n")[2])
    assert "promote prod" in steps and steps in (tmp_path / "README.md").read_text()


def files_of(folder):
    paths = (it for it in folder.rglob("*") if it.is_file())
    return {it.relative_to(folder).as_posix(): it.read_bytes() for it in paths}


def test_the_full_start_is_the_checkouts_app_and_manifests(tmp_path):
    """After an edit to one of those, make the same in logitgate/ci/starter_files."""
    assert logitgate("init", tmp_path, "--full").returncode == 0
    written = files_of(tmp_path)
    names = [it for it in written if it.startswith(("manifests/", "package", "app.py"))]
    assert [it for it in names if written[it] != (ROOT / it).read_bytes()] == []
    settings = json.loads((ROOT / "cdk.json").read_bytes())
    assert json.loads(written["cdk.json"]) == settings | {"app": "python app.py"}
    endpoints = load_manifest(tmp_path / "manifests").endpoints
    assert {it.partition("/")[0] for it in endpoints} == {"dev", "staging", "prod"}
    families = [it.split(".")[1] for it in endpoints["prod/gpu"].instances]
    assert families == ["g6e", "g6", "g5", "g4dn"]


@pytest.fixture(scope="module")
def used_checkout(tmp_path_factory):
    """A checkout with a secret in every file that its user may edit, and in some of their own."""
    folder = tmp_path_factory.mktemp("checkout")
    skipped = shutil.ignore_patterns("__pycache__")
    for name in ("adapter", "codebuild", "logitgate", "manifests", "stacks"):
        shutil.copytree(ROOT / name, folder / name, ignore=skipped)
    for name in (".gitignore", "LICENSE", "NOTICE", "README.md", "pyproject.toml", "app.py"):
        shutil.copy(ROOT / name, folder)
    own = ["decisions/mine.csv", "private/mine.csv", "reports/ignored.html", "../export.csv"]
    for path in [*folder.glob("manifests/**/*.*"), *(folder / "manifests" / it for it in own)]:
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(f"# {SECRET}\n")
    (folder / "app.py").write_text(f"# {SECRET}")
    for name in ("cdk.json", "package.json", "package-lock.json"):
        (folder / name).write_text(json.dumps(json.loads((ROOT / name).read_bytes()) | {SECRET: 1}))
    return folder


@pytest.mark.parametrize("flags", [[], ["--full"]])
def test_init_copies_nothing_of_a_used_checkout(used_checkout, tmp_path, flags):
    command = [sys.executable, "-m", "logitgate", "init", tmp_path / "used", *flags]
    subprocess.run(command, cwd=used_checkout, check=True, capture_output=True)
    write_repository(tmp_path / "fresh", installed_requirement(), full=bool(flags))
    assert files_of(tmp_path / "used") == files_of(tmp_path / "fresh")


def test_no_distribution_holds_anything_of_a_used_checkout(used_checkout, tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "--directory", tmp_path]
    subprocess.run(command, cwd=used_checkout, check=True, capture_output=True)
    for pattern, kind in {"*.whl": "zip", "*.tar.gz": "gztar"}.items():
        [archive] = tmp_path.glob(pattern)
        with zipfile.ZipFile(archive) if kind == "zip" else tarfile.open(archive) as opened:
            opened.extractall(tmp_path / kind, **({} if kind == "zip" else {"filter": "data"}))
        held = files_of(tmp_path / kind)
        assert [name for name, data in held.items() if SECRET.encode() in data] == []
        for name in files_of(SHIPPED):
            assert any(it.endswith(f"logitgate/ci/starter_files/{name}") for it in held), name


@pytest.mark.parametrize("own", [None, "/mine"])
def test_git_adds_no_export_report_or_private_case(tmp_path, own):
    if own:
        (tmp_path / ".gitignore").write_text(own)
    write_repository(tmp_path, PINNED)
    private = ["tickets.csv", "export.xlsx", "reports/a.html", "manifests/private/a.csv"]
    private += ["mine"] if own else []
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    asked = ["git", "check-ignore", *private, "manifests/evidence/a/baseline.jsonl"]
    assert subprocess.check_output(asked, cwd=tmp_path, text=True).split() == private


def test_nothing_is_written_where_anything_would_be_overwritten(tmp_path):
    (tmp_path / "requirements.txt").write_text("mine")
    with pytest.raises(InputError, match=r"requirements\.txt exists"):
        write_repository(tmp_path, PINNED)
    with pytest.raises(InputError, match="is a file"):
        write_repository(tmp_path / "requirements.txt", PINNED)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_requirement_names_what_is_installed(tmp_path):
    def line(**origin):
        return requirement_for("1", json.dumps(origin)).line

    wheel = tmp_path / "my files" / "logitgate-1-py3-none-any.whl"
    git = {"vcs": "git", "commit_id": "abc", "requested_revision": "main"}
    assert requirement_for("1", None) == PINNED
    assert (
        line(url="https://example.com/r.git", vcs_info=git, subdirectory="tools")
        == "logitgate @ git+https://example.com/r.git@abc#subdirectory=tools"
    )
    assert line(url=wheel.as_uri()) == wheel.as_uri()
    wheel.parent.mkdir()
    wheel.touch()
    assert line(url=wheel.as_uri()) == f"./vendor/{wheel.name}"


def test_the_lock_has_hashes_and_a_cdk_library_that_the_pinned_command_line_reads(tmp_path):
    write_repository(tmp_path, PINNED)
    entries = re.split(r"\n(?=\w)", (tmp_path / "requirements-lock.txt").read_text())[1:]
    assert all("--hash=sha256:" in entry for entry in entries)
    pins = {entry.split()[0] for entry in entries}
    assert pins <= {line.split()[0] for line in (ROOT / "requirements/dev.txt").open()}
    assert f"aws-cdk-lib=={version('aws-cdk-lib')}" in pins

    cli = ROOT / "node_modules/aws-cdk"
    pinned = json.loads((tmp_path / "package-lock.json").read_bytes())["packages"]
    installed = json.loads((cli / "package.json").read_bytes())["version"]
    assert pinned["node_modules/aws-cdk"]["version"] == installed
    [writes] = re.findall(r"cloud-assembly-schema==(\d+)", " ".join(pins))
    [reads] = set(re.findall(r"\brevision: (\d+)", (cli / "lib/index.js").read_text()))
    assert int(writes) <= int(reads)


@pytest.mark.parametrize(
    "old",
    [
        "logitgate==0.1",
        "LogitGate[chat] @ git+https://example.com/tools.git@abc",
        "git+https://example.com/logitgate.git@abc",
        "./vendor/logitgate-0.1-py3-none-any.whl",
        "file:///home/checkout",
    ],
)
def test_an_upgrade_moves_every_pin_and_keeps_what_the_user_added(tmp_path, old):
    write_repository(fresh := tmp_path / "fresh", PINNED)
    write_repository(folder := tmp_path / "old", PINNED)
    mine = ["# logitgate needs none of these", "logitgate-extras==2", "cdk-nag"]
    (folder / "requirements.txt").write_text("\r\n".join([old, *mine]), "utf-8-sig", newline="")
    (folder / "requirements-lock.txt").unlink()
    declared = {"dependencies": {"aws-cdk": "2.1.0", "prettier": "3.0.0"}}
    packages = {"": declared, "node_modules/aws-cdk": {}, "node_modules/prettier": {"a": 1}}
    (folder / "package.json").write_text(json.dumps(declared))
    (folder / "package-lock.json").write_text(json.dumps({"packages": packages}))
    workflow = folder / ".github/workflows/logitgate-check.yml"
    workflow.write_text(workflow.read_text().replace("requirements-lock", "old"))

    assert len(upgrade_repository(folder, folder / "manifests", PINNED)) == 5
    assert (folder / "requirements.txt").read_text().splitlines() == [PINNED.line, *mine]
    for path in (workflow, folder / "requirements-lock.txt"):
        assert path.read_bytes() == (fresh / path.relative_to(folder)).read_bytes()
    lock, ours = (json.loads((it / "package-lock.json").read_bytes()) for it in (folder, fresh))
    expected = {
        "dependencies": {"prettier": "3.0.0"},
        "devDependencies": ours["packages"][""]["devDependencies"],
    }
    assert json.loads((folder / "package.json").read_bytes()) == expected
    assert lock["packages"] == ours["packages"] | {"": expected, "node_modules/prettier": {"a": 1}}
    assert not upgrade_repository(folder, folder / "manifests", PINNED)


def test_an_upgrade_changes_nothing_if_it_cannot_read_a_file(tmp_path):
    with pytest.raises(InputError, match=r"no cdk\.json"):
        upgrade_repository(tmp_path, tmp_path / "manifests", PINNED)
    write_repository(tmp_path, PINNED)
    (tmp_path / "package-lock.json").write_text("<<<<<<< HEAD")
    with pytest.raises(InputError, match=r"package-lock\.json is not a JSON object"):
        upgrade_repository(tmp_path, tmp_path / "manifests", Requirement("logitgate==2"))
    assert (tmp_path / "requirements.txt").read_text() == "logitgate==1\n"


def test_a_repository_without_its_ids_gets_a_warning(manifests):
    (file := manifests / "pipeline.yaml").write_text("version: 1\nrepository: acme/ml\n")
    assert "gh api repos/acme/ml" in logitgate("validate", "--manifests", manifests).stderr
    file.write_text(file.read_text() + "owner_id: 1\nrepository_id: 2\n")
    assert "gh api" not in logitgate("validate", "--manifests", manifests).stderr
