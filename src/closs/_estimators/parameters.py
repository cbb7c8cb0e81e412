"""Checks of parameters."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .habits import advice_on_value


@dataclass(frozen=True)
class Rule:
    """What a parameter may be."""

    text: str
    holds: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.text} or {other.text}", lambda value: self.holds(value) or other.holds(value))


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(least: int) -> Rule:
    return Rule(f"an integer >= {least}", lambda v: isinstance(v, numbers.Integral) and _is_real(v) and int(v) >= least)


def one_of(options: Collection[str]) -> Rule:
    return Rule("one of " + ", ".join(map(repr, options)), lambda value: isinstance(value, str) and value in options)


def instance(text: str, *types: type) -> Rule:
    return Rule(text, lambda value: isinstance(value, types))


NONE = Rule("None", lambda value: value is None)
REAL = Rule("a finite number", _is_real)
POSITIVE = Rule("a finite number > 0", lambda value: _is_real(value) and value > 0)
NON_NEGATIVE = Rule("a finite number >= 0", lambda value: _is_real(value) and value >= 0)
FLAG = instance("True or False", bool, np.bool_)
MINUS_ONE = Rule("-1", lambda value: isinstance(value, numbers.Integral) and value == -1)
N_JOBS = NONE | Rule("a non-zero integer", lambda value: isinstance(value, numbers.Integral) and value != 0)
SCORING = NONE | instance("a scorer's name", str) | Rule("a callable", callable)
CLASS_WEIGHT = NONE | one_of(["balanced"]) | instance("a dict", Mapping)
LOSS = one_of(_core.LOSSES)
COMMON_RULES = {
    "margin": NON_NEGATIVE,
    "n_threads": NONE | whole(1) | MINUS_ONE,
    "random_state": NONE | whole(0) | instance("a RandomState", np.random.RandomState),
    "verbose": whole(0) | FLAG,
}


def check_parameters(owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        if not rule.holds(values[name]):
            refusal = f"The {name!r} parameter of {owner} must be {rule.text}. Got {values[name]!r} instead."
            raise ValueError(refusal + advice_on_value(name, values[name]))


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state) % 2**32
    return int((np.random if random_state is None else random_state).randint(2**31))
