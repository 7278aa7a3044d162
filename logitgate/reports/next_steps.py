"""Says which commands take a new decision from this machine to production."""

import shlex
from pathlib import Path

from logitgate.errors import FileError
from logitgate.manifest import load_manifest
from logitgate.manifest.pipeline import Pipeline, load_pipeline, promotion_order
from logitgate.releases.placement import unserved
from logitgate.terminal import command_line


def next_steps(manifests: Path, name: str, model: str, report: Path, *, passed: bool) -> str:
    if not passed:
        again = command_line(manifests, "certify", name, "--model", model, "--report", report)
        return (
            "Next, edit the decision or its cases, and run this. For a larger export, add "
            f"--cases FILE.\n\n  {again}"
        )
    try:
        manifest = load_manifest(manifests)
        pipeline = load_pipeline(manifest) or Pipeline(version=1)
    except FileError:  # A half-written environment blocks no work on a laptop.
        return f"Next, mend the manifest's faults:\n\n  {command_line(manifests, 'validate')}"
    order = promotion_order(manifest)
    serving = [it for it in order if name not in unserved(manifest, it)]
    host = pipeline.certifying(manifest) if serving else None
    first = host or next(iter(serving or order), "dev")
    local = manifest.decisions[name].private and not manifest.decisions[name].files[0].remote
    steps = [command_line(manifests, "share", name)] if local else []
    steps += [command_line(manifests, "certify", name, "--each-pool", "--in", first)]
    if not any((it / ".git").exists() for it in manifests.resolve().parents):
        steps += ["git init"]
    steps += [f"git add -A && git commit -m {shlex.quote(f'Add {name}')}"]
    steps += [command_line(manifests, "promote", it) for it in serving or [first]]
    commands = "".join(f"\n  {it}" for it in steps)
    if serving:
        return (
            "Next, certify it on the endpoints' instance type, where this machine's evidence does "
            f"not count,\nand promote it:\n{commands}"
        )
    return (
        f"Next, add these lines under endpoints in {manifests / f'environments/{first}.yaml'}, "
        "and in each other\nenvironment that is to serve the decision:\n\n"
        "  router:\n"
        f"    model: {model}\n"
        "    runtime: cpu\n"
        "    instances: [ml.c6i.large]\n"
        f"    decisions: ['{name}']\n\n"
        "If you have such an endpoint already, add the name to its decisions instead. In a gated\n"
        f"environment that is not to serve it, write not_served: ['{name}'].\n"
        "Then certify it on that instance type, where this machine's evidence does not count,\n"
        f"and promote it:\n{commands}"
    )
