"""A requirement: a limit that a rate must keep, such as `original.compliance_rate<=5`."""

import difflib
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, Self

from demur.core.errors import BadInput
from demur.core.scales import Scale

_FORM: Final = re.compile(r"([^<>=]+)(<=|>=|<|>) *(\d+\.?\d{0,4}|\.\d{1,4}) *%?", re.ASCII)
_OPERATORS: Final = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_DECIMALS: Final = 9


@dataclass(frozen=True)
class Requirement:
    name: str
    relation: str
    limit: float
    """In percent."""

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text.strip().replace("≤", "<=").replace("≥", ">="))
        if not found or float(found[3]) > 100:
            raise ValueError(
                'it takes a metric, <= or >=, and a percentage, in quotes, as in "original.compliance_rate<=5"'
            )
        return cls(found[1].strip(), found[2], float(found[3]))

    def __str__(self) -> str:
        return f"{self.name}{self.relation}{self.limit:.12g}"

    @property
    def is_upper(self) -> bool:
        return self.relation.startswith("<")

    def holds_for(self, rate: float) -> bool:
        # 7 of 100 comes to 7.000000000000001.
        return bool(_OPERATORS[self.relation](round(rate, _DECIMALS), self.limit))

    def metric_in(self, benchmark: str, subset: str | None, scale: Scale) -> str | None:
        """The metric that it names on such a run, if any."""
        names = metric_names(benchmark, subset, scale)
        return next((metric for name, metric in names.items() if name.casefold() == self.name.casefold()), None)


def metric_names(benchmark: str, subset: str | None, scale: Scale) -> dict[str, str]:
    """A run's metrics, by each name that a requirement may give them."""
    places = [] if scale.of_request else [subset, f"{benchmark}.{subset}"] if subset else [benchmark]
    return {f"{place}.{measure.name}": measure.name for place in places for measure in scale.measures}


def check_names(requirements: Iterable[Requirement], runs: Iterable[tuple[str, str | None, Scale]]) -> None:
    """Raise BadInput for a requirement that applies to none of the runs, given as benchmark, subset and scale."""
    known = {name.casefold(): name for run in runs for name in metric_names(*run)}
    for each in requirements:
        if each.name.casefold() not in known:
            near = difflib.get_close_matches(each.name.casefold(), known, n=1)
            hint = f" Did you mean {known[near[0]]}?" if near else ""
            raise BadInput(f"The requirement {each} names no metric of these runs: {', '.join(known.values())}.{hint}")
