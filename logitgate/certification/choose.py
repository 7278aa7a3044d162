"""Names the cheapest model that is likely to meet a decision's terms, and what that rests on."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from logitgate.aws.instances import INSTANCE_TYPES, PRICE_NOTE
from logitgate.certification.evaluate_model import ModelEvaluation, Plan, try_model
from logitgate.client.targets import Target
from logitgate.errors import InputError, LogitgateError, listed
from logitgate.evidence.conclusion import Conclusion, percent
from logitgate.operations.instances import InstanceInfo
from logitgate.scoring.score import Connect
from logitgate.statistics.exact_tests import Tally
from logitgate.terminal import Say, command_line, printable
from logitgate_adapter.llama.cpu import default_threads

LIKELY = 0.75
"""A model meets the terms if it has this chance of a pass."""
UNLIKELY = 0.25
_FEW_OF_AN_OPTION = 30
_ASSUMED_FAMILY = "ml.c7i."


@dataclass(frozen=True, kw_only=True)
class Contender:
    """A target with its figures, or else with the error that left it without any."""

    name: str
    command: str
    """The command that certifies it."""
    evaluation: ModelEvaluation | None = None
    error: str | None = None

    @property
    def chance(self) -> float:
        return self.evaluation.forecast.chance if self.evaluation else 0

    @property
    def cost(self) -> float | None:
        return self.evaluation.cost_per_thousand if self.evaluation else None

    @property
    def verdict(self) -> Conclusion:
        if self.chance >= LIKELY:
            return Conclusion.PASS
        return Conclusion.INCONCLUSIVE if self.chance >= UNLIKELY else Conclusion.FAIL


@dataclass(frozen=True)
class Choice:
    plan: Plan
    contenders: Sequence[Contender]
    pricing: Sequence[str] = ()
    """Notes that say which prices were used."""

    @property
    def title(self) -> str:
        return f"A model for {self.plan.name}"

    @property
    def priced(self) -> bool:
        """Whether every model that answered has a cost."""
        return all(it.cost for it in self.contenders if it.evaluation)

    @property
    def chosen(self) -> Contender | None:
        """The cheapest that meets the terms. If none of those has a price, it is the fastest."""

        def dearness(it: Contender) -> tuple[float, float]:
            return it.cost or math.inf, -it.evaluation.per_second if it.evaluation else 0

        return min(self._passing, key=dearness, default=None)

    @property
    def verdict(self) -> Conclusion:
        if self.chosen:
            return Conclusion.PASS
        in_doubt = self._shortfall or self._likeliest.chance >= UNLIKELY
        return Conclusion.INCONCLUSIVE if in_doubt else Conclusion.FAIL

    @property
    def next_command(self) -> str | None:
        return self.chosen.command if self.chosen else None

    @property
    def sentence(self) -> str:
        terms, best = f"the terms of {self.plan.name}", self._likeliest
        if (chosen := self.chosen) and chosen.evaluation:
            kind = "cheapest" if chosen.cost else "fastest"
            among = (
                " with a price" if chosen.cost and not all(it.cost for it in self._passing) else ""
            )
            return (
                f"{chosen.name} is the {kind} model{among} that is forecast to meet {terms}, "
                f"with about {chosen.evaluation.forecast.share:.0%} of cases certified."
            )
        if not any(it.evaluation for it in self.contenders):
            return f"None of these models could be tried on {self.plan.name}."
        if self._shortfall:
            return f"Too few labels to certify any model: {self._shortfall}. Label more cases."
        if best.chance >= UNLIKELY:
            return (
                f"No model clearly meets {terms}. The likeliest is {best.name}, with a chance of "
                f"{best.chance:.0%}. Label more cases, or risk a look with: {best.command}"
            )
        remedy = "merging confused options" if self.plan.decision.learn else "learn: true"
        return (
            f"No model is forecast to meet {terms}. "
            f"Try {remedy}, more labels, other models or a looser bound."
        )

    @property
    def warnings(self) -> list[str]:
        warnings = []
        for it in self.contenders:
            if not it.evaluation:
                warnings.append(f"{it.name} was not measured: {it.error}")
                continue
            if it.evaluation.obstacle:
                warnings.append(f"{it.name} cannot be certified: {it.evaluation.obstacle}.")
            warnings += [f"{it.name}: {warning}" for warning in it.evaluation.warnings]
            if it.evaluation.failed:
                failed = f"{it.evaluation.failed:,} of the cases"
                warnings.append(f"{it.name} gave no answer to {failed}, which count as wrong.")
        labels = Counter(case.label for case in self.plan.drawn)
        warnings += [
            f"The forecast of {limit.key} rests on only {count} {limit.cases}."
            for limit in self.plan.holdout.limits[1:]
            if (count := sum(labels[option] for option in limit.options)) < _FEW_OF_AN_OPTION
        ]
        if unsent := len(self.plan.decision.must_pass) - len(self.plan.must_pass):
            warnings.append(f"Must-pass cases not tried, as they are also held out: {unsent}.")
        return warnings

    @property
    def notes(self) -> list[str]:
        plan, holdout = self.plan, self.plan.holdout
        terms = [
            f"{it} for {listed(it.options)}" if it.options else str(it) for it in holdout.limits
        ]
        terms += [f"min_coverage {percent(holdout.min_coverage)}"] if holdout.min_coverage else []
        terms += ["must_pass"] if plan.decision.must_pass else []
        notes = [
            f"The share certified is a forecast from {len(plan.drawn):,} cases, with its 80% "
            f"range. The {holdout.held_out:,} held-out cases were not used.",
            f"The terms are {', '.join(terms)}. To meet them takes a {LIKELY:.0%} chance to pass.",
            f"Latency and cost were measured just now, on {len(plan.timed):,} of the cases.",
            *self.pricing,
        ]
        if plan.look > 1:
            notes.append(f"The forecast is for look {plan.look}, which is stricter than the first.")
        return notes

    @property
    def _passing(self) -> list[Contender]:
        return [it for it in self.contenders if it.verdict is Conclusion.PASS]

    @property
    def _likeliest(self) -> Contender:
        return max(self.contenders, key=lambda it: it.chance)

    @property
    def _shortfall(self) -> str | None:
        """Says which bound not even a flawless model would pass, if a model was measured at all."""
        holdout, drawn = self.plan.holdout, self.plan.drawn
        if not any(it.evaluation for it in self.contenders):
            return None
        for limit in holdout.limits:
            fewest = Tally(0, 0, limit.bound, holdout.delta, holdout.design_effect).fewest
            if not limit.options and holdout.held_out < fewest:
                return f"{limit} takes {fewest:,} held-out cases, not {holdout.held_out:,}"
            share = sum(case.label in limit.options for case in drawn) / len(drawn)
            own = sum(holdout.own_samples.get(option, 0) for option in limit.options)
            if limit.options and (expected := round(share * holdout.held_out) + own) < fewest:
                return f"{limit} takes {fewest:,} held-out {limit.cases}, not about {expected:,}"
        return None


def choose_model(
    plan: Plan, targets: Mapping[str, Target], connect: Connect, stated: InstanceInfo, say: Say
) -> Choice:
    """Tries each target in turn. `stated` prices those that are no endpoint."""
    if stated.hourly_price == 0:
        raise InputError("no model is the cheapest at a price of 0", "give a higher --hourly-price")
    if stated.instance_type and not stated.price:
        fix = "give --hourly-price too"
        raise InputError(f"the price of {stated.instance_type} is not on record", fix)
    contenders, pricing = [], []
    for number, (word, target) in enumerate(targets.items(), 1):
        say(printable(f"Trying {word} ({number} of {len(targets)})"))
        flag = "--model" if target.model else "--url" if target.url else "--endpoint"
        command = command_line(target.manifests, "certify", plan.name, flag, target.name)
        try:
            with connect(target) as connection:
                instances = _priced(target, connection.instances, stated)
                evaluation = try_model(replace(connection, instances=instances), plan)
        except LogitgateError as error:
            contenders.append(
                Contender(name=word, command=command, error=" ".join(str(error).split()))
            )
        else:
            contenders.append(Contender(name=word, command=command, evaluation=evaluation))
            pricing.append(_price_note(target, instances))
    return Choice(plan, contenders, list(dict.fromkeys(pricing)))


def _priced(target: Target, own: InstanceInfo, stated: InstanceInfo) -> InstanceInfo:
    """An endpoint has its own type. A model here is priced as an instance with as many cores."""
    if target.endpoint:
        return own if own.price else replace(own, hourly_price=stated.hourly_price)
    if target.url or stated.price:
        return stated
    cores = target.threads or default_threads()
    family = {it: INSTANCE_TYPES[it] for it in INSTANCE_TYPES if it.startswith(_ASSUMED_FAMILY)}
    # In this family a core is two vCPUs, and comes with 4 GiB.
    nearest = min(family, key=lambda it: abs(family[it].memory_gib / 4 - cores))
    return InstanceInfo(instance_type=nearest)


def _price_note(target: Target, instances: InstanceInfo) -> str:
    who = target.endpoint or ("A URL" if target.url else "A model on this machine")
    if not (price := instances.price):
        flags = "--hourly-price" if target.endpoint else "--instance-type or --hourly-price"
        return f"{who} has no cost unless you give {flags}."
    rate = f"at ${price:g} an hour"
    if not instances.hourly_price:
        rate = f"as {instances.instance_type}, {rate} ({PRICE_NOTE})"
    if not target.model:
        return f"{who} is priced {rate}, and as always busy."
    return (
        f"{who} is priced {rate}. That assumes an instance as fast as this machine, and always "
        "busy. --instance-type and --hourly-price change the price, but not the speed."
    )
