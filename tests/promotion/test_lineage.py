from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.manifest.lineage import image_upstream_of, upstream_of
from logitgate.promotion.each_pool import plan_candidates


def test_an_endpoint_is_built_in_the_first_environment_that_has_it(manifests):
    small = {"model": "qwen3.5-2b", "runtime": "cpu", "instances": ["ml.c7i.xlarge"]}
    apply_changes(manifests / "environments/prod.yaml", {"endpoints": {"small": small}})
    manifest = load_manifest(manifests)
    assert {
        f"{name}/{key}": (upstream_of(manifest, name, key), image_upstream_of(manifest, name, key))
        for name, environment in manifest.environments.items()
        for key in environment.endpoints
    } == {
        "dev/cpu": (None, None),
        "staging/cpu": ("dev", "dev"),
        "staging/gpu": (None, None),
        "prod/cpu": ("staging", "staging"),
        "prod/gpu": ("staging", "staging"),
        "prod/small": (None, "staging"),
    }


def test_each_type_is_tried_once_for_the_gate_downstream_unless_it_is_review_only(manifests):
    scarce = {"endpoints": {"gpu": {"review_only": ["ml.g6e.xlarge"]}}}
    apply_changes(manifests / "environments/prod.yaml", scarce)
    manifest = load_manifest(manifests)
    families = [pool.instance_type[3:] for pool in plan_candidates(manifest, "dev")]
    assert families == ["c6i.2xlarge", "c6i.4xlarge", "g6.xlarge", "g5.xlarge", "g4dn.xlarge"]
    assert len(plan_candidates(manifest, "staging")) == 5
    assert len(plan_candidates(manifest, "dev", ["dev"])) == 1
