"""demur compare"""

from dataclasses import dataclass
from typing import Any

from demur.analysis.comparison import Pairing, differences, obstacle, pair_up
from demur.core.errors import BadInput
from demur.core.options import CompareOptions
from demur.reporting.comparison import as_junit, pairing_page, prompt_texts
from demur.reporting.page import as_markdown
from demur.store.files.writing import write_text
from demur.store.home import Home
from demur.store.records import find_run


@dataclass(frozen=True)
class Comparison(Pairing):
    @property
    def exit_status(self) -> int:
        return {"no regression": 0, "regression": 1, "inconclusive": 3}[self.status]

    def as_json(self) -> dict[str, Any]:
        texts = prompt_texts(self)
        flipped = {"worse": self.total.worse, "better": self.total.better}
        return {
            "base": self.base.id,
            "new": self.new.id,
            "status": self.status,
            "doubts": self.doubts,
            "shared_prompts": self.shared_prompts,
            "prompts": vars(self.changes),
            "comparisons": self.comparisons(),
            "flipped": [
                {"id": each, "for_the": way, "prompt": texts[each]} for way in flipped for each in flipped[way]
            ],
        }


def compare(options: CompareOptions) -> Comparison:
    home = Home.current()
    base, new = find_run(home, options.base), find_run(home, options.new)
    if reason := obstacle(base, new):
        raise BadInput(f"The runs are not comparable: {reason}.")
    for kind, reason in differences(base, new).items():
        if kind not in ("prompts", *options.across):
            remedy = f"give --across {kind} if that is what you mean to compare"
            raise BadInput(f"The runs are not comparable: {reason}; {remedy}.")
    comparison = Comparison(**vars(pair_up([(base, new)], options.alpha)[0]))
    if options.markdown:
        write_text(as_markdown(pairing_page(comparison)), options.markdown)
    if options.junit:
        write_text(as_junit(comparison), options.junit)
    return comparison
