"""`logitgate compare --decision NAME MODEL...`"""

import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from logitgate.aws import instances
from logitgate.aws.instances import INSTANCE_TYPES
from logitgate.cases.sets import case_files, decision_cases
from logitgate.certification.choose import Choice, Contender
from logitgate.certification.evaluate_model import plan_for, try_model
from logitgate.cli.display import command_line, progress_display, say, warn
from logitgate.cli.output import Output
from logitgate.cli.targets import CommandTarget
from logitgate.errors import InputError, LogitgateError
from logitgate.manifest import load_decision, load_manifest
from logitgate.operations.instances import fleet_of
from logitgate.scoring.score import InstanceInfo
from logitgate.terminal import printable
from logitgate_adapter.llama.cpu import default_threads

_FORM = "logitgate compare --decision NAME MODEL MODEL..."
_ASSUMED_FAMILY = "ml.c7i."


def is_file(name: str) -> bool:
    return "://" not in name and Path(name).is_file()


def asked_for(
    words: Sequence[str], decision: str | None, cases: str | None, manifests: Path
) -> tuple[str, Sequence[str]] | None:
    """Returns the decision and the targets if the arguments ask for a choice, or else None.

    Targets without --cases are what marks a choice. The decision may also be the first word.
    """
    for word in filter(is_file, words):
        if word.lower().endswith(".gguf"):
            fix = f"give it a name with {shlex.join(['logitgate', 'pin', 'NAME', word])}"
            raise InputError("compare takes a model by its name in the manifest", fix)
    if cases or any(map(is_file, words)):
        if words[2:]:
            fix = f"give OLD and NEW, or to choose among models, run {_FORM}"
            raise InputError("saved runs and --cases are compared two at a time", fix)
        return None
    if not (decision or (words and manifests.is_dir()) or words[2:]):
        return None
    if not decision:
        manifest = load_manifest(manifests)
        targets = {*manifest.models, *manifest.endpoints, *(it for it in words if "://" in it)}
        if words[0] in manifest.decisions and words[0] not in targets:
            decision, *words = words
        elif words[2:] or targets.issuperset(words):
            fix = f"run {_FORM} to choose one, or add --cases to test NEW against OLD"
            raise InputError("these models have no cases to be compared on", fix)
        else:
            return None
    if not words:
        raise InputError("there is nothing to compare", f"name some models, as in {_FORM}")
    return str(decision), words


def run(
    name: str,
    words: Sequence[str],
    manifests: Path,
    output: Output,
    instance_type: str | None,
    hourly_price: float | None,
    concurrency: int,
    threads: int | None,
) -> int:
    """Tries each target in turn, reports the choice, and returns the exit status."""
    decision = load_decision(manifests, name)
    targets = {word: CommandTarget.parse(word, manifests) for word in words}
    if hourly_price == 0:
        raise InputError("no model is the cheapest at a price of 0", "give a higher --hourly-price")
    stated = fleet_of(CommandTarget(), instance_type, hourly_price)
    if stated.instance_type and not _price(stated):
        fix = "give --hourly-price too"
        raise InputError(f"the price of {stated.instance_type} is not on record", fix)
    output.check(case_files(manifests, decision))
    cases = decision_cases(manifests, name, decision)
    for warning in cases.warnings:
        warn(warning)
    plan, contenders, pricing = plan_for(manifests, name, decision, cases), [], []
    for number, (word, target) in enumerate(targets.items(), 1):
        say(printable(f"Trying {word} ({number} of {len(targets)})"))
        target = replace(target, threads=threads) if target.model else target
        contender = Contender(name=word, command=_certify_command(name, target))
        try:
            machines = _machines(target, stated)
            with closing(target.connect()) as transport, progress_display(unit="rows") as progress:
                evaluation = try_model(
                    transport, plan, machines, concurrency=concurrency, progress=progress
                )
        except LogitgateError as error:
            contenders.append(replace(contender, error=" ".join(str(error).split())))
        else:
            contenders.append(replace(contender, evaluation=evaluation))
            pricing.append(_price_note(target, machines))
    choice = Choice(plan, contenders, list(dict.fromkeys(pricing)))
    output.write_choice(choice)
    return choice.verdict.exit_status


def _machines(target: CommandTarget, stated: InstanceInfo) -> InstanceInfo:
    """An endpoint has its own type. A model here is priced as an instance with as many cores."""
    if target.endpoint:
        own = fleet_of(target, None, None)
        return own if _price(own) else replace(own, hourly_price=stated.hourly_price)
    if target.url or _price(stated):
        return stated
    cores = target.threads or default_threads()
    family = {it: INSTANCE_TYPES[it] for it in INSTANCE_TYPES if it.startswith(_ASSUMED_FAMILY)}
    # In this family a core is two vCPUs, and comes with 4 GiB.
    nearest = min(family, key=lambda it: abs(family[it].memory_gib / 4 - cores))
    return InstanceInfo(instance_type=nearest)


def _price(machines: InstanceInfo) -> float | None:
    kind = machines.instance_type
    return machines.hourly_price or (instances.hourly_price(kind) if kind else None)


def _price_note(target: CommandTarget, machines: InstanceInfo) -> str:
    who = target.endpoint or ("A URL" if target.url else "A model on this machine")
    if not (price := _price(machines)):
        flags = "--hourly-price" if target.endpoint else "--instance-type or --hourly-price"
        return f"{who} has no cost unless you give {flags}."
    rate = f"at ${price:g} an hour"
    if not machines.hourly_price:
        rate = f"as {machines.instance_type}, {rate} ({instances.PRICE_NOTE})"
    if not target.model:
        return f"{who} is priced {rate}, and as always busy."
    return (
        f"{who} is priced {rate}. That assumes an instance as fast as this machine, and always "
        "busy. --instance-type and --hourly-price change the price, but not the speed."
    )


def _certify_command(name: str, target: CommandTarget) -> str:
    flag = "--model" if target.model else "--url" if target.url else "--endpoint"
    return command_line(target.manifests, "certify", name, flag, target.name)
