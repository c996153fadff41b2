"""All that the page can show, as resources by name."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from math import ceil
from typing import Any

from demur.analysis.corrections import corrected
from demur.core.errors import BadInput
from demur.core.scales import Scale
from demur.reporting.html import labelling, naming, pairs, samples
from demur.reporting.html.boards import boards
from demur.reporting.html.document import chart_library
from demur.reporting.html.history import histories, history
from demur.reporting.html.runs import details, summary
from demur.reporting.summary import direction, side_by_side
from demur.store.home import Home
from demur.store.nights import night_outcomes
from demur.store.records import Run, grouped
from demur.store.runs import all_runs, find_runs
from demur.store.tables import DamagedTable


class Site:
    """`runs` are listed and make the history, `featured` ones the overview, and `held` ones can be opened."""

    def __init__(self, home: Home, runs: list[Run], featured: list[Run], problems: list[str]) -> None:
        self.home, self.runs, self.featured, self.problems = home, runs, featured, problems
        self.held = {run.id: run for run in runs}
        self.nights = night_outcomes(home)
        self.with_replies = True
        self.pairs: list[tuple[Run, Run]] | None = None
        """The comparisons that a report embeds. None for the server, which compares any two runs."""
        self._histories = histories(runs)
        self._samples = lru_cache(maxsize=4)(lambda run_id: self._run(run_id).sample_table())

    @classmethod
    def of_everything(cls, home: Home) -> "Site":
        runs, damaged = all_runs(home)
        runs = corrected(home, runs)
        return cls(home, runs, naming.latest(runs), list(damaged.values()))

    @classmethod
    def of_report(cls, home: Home, ids: list[str], with_replies: bool) -> "Site":
        """The named runs and no other. With none, the latest runs, their nights' baselines and the history of all."""
        if ids:
            named = {run.id: run for runs in find_runs(home, ids).values() for run in runs}
            runs = sorted(corrected(home, named.values()), key=lambda run: (run.started, run.finished))
            site = cls(home, runs, runs, [])
        else:
            site = cls.of_everything(home)
            wanted = {run.id for run in site.featured}
            wanted |= {night.baseline for each, night in site.nights.items() if each in wanted and night.baseline}
            site.held = {run.id: run for run in site.runs if run.id in wanted}
        if not site.runs:
            raise BadInput(" ".join(site.problems) or f"No runs are stored in {home}: `demur run` makes one.")
        site.with_replies = with_replies
        site.pairs = pairs.pairs_for_report(list(site.held.values()), site.nights)
        return site

    def resource(self, name: str) -> Any:
        """A JSON value. One whose table is damaged is `{"problem": …}`."""
        try:
            return self._resource(name)
        except DamagedTable as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))
            return {"problem": str(error)}

    def all_resources(self) -> Iterator[tuple[str, Any]]:
        """Every resource that a report needs. The index is last, since it lists the damage found on the way."""
        names = ["charts", *(f"history/{key}" for key in self._histories), *(f"run/{each}" for each in self.held)]
        names += [f"compare/{base.id}/{new.id}" for base, new in self.pairs or []]
        for run_id in self.held:
            labels = self.resource(f"labels/{run_id}")
            yield f"labels/{run_id}", labels
            for block in range(ceil(labels.get("count", 0) / samples.BLOCK)):
                yield f"texts/{run_id}/{block}", self.resource(f"texts/{run_id}/{block}")
        for name in [*names, "index"]:
            yield name, self.resource(name)

    def _resource(self, name: str) -> Any:
        match name.split("/"):
            case ["index"]:
                return self._index()
            case ["charts"]:
                return chart_library()
            case ["history", key] if key in self._histories:
                return history(self._histories[key])
            case ["run", run_id]:
                return {
                    **details(self.home, self._run(run_id), self.with_replies),
                    "beside": self._with_other_subset(run_id),
                }
            case ["labels", run_id]:
                return samples.labels(self._run(run_id), self._samples(run_id), self.with_replies)
            case ["texts", run_id, block] if block.isdecimal():
                return samples.texts(self._run(run_id), self._samples(run_id), int(block), self.with_replies)
            case ["compare", base, new]:
                return pairs.compared(self._run(base), self._run(new))
            case ["draws", run_id]:
                return labelling.draws_of(self._run(run_id))
            case ["draw", run_id, draw]:
                return labelling.drawn_samples(self._run(run_id), draw)
        raise BadInput(f"There is no {name!r} here; reload the page.")

    def _run(self, run_id: str) -> Run:
        if run_id not in self.held:
            raise BadInput(f"There is no run {run_id!r} in {self.home}.")
        return self.held[run_id]

    def _with_other_subset(self, run_id: str) -> list[str]:
        """The run and its other subset, original first."""
        run = self._run(run_id)
        (group,) = (group for group in side_by_side(list(self.held.values())) if any(each is run for each in group))
        by_subset = {each.subset: each for each in [*group, run] if each.prompt_set == run.prompt_set}
        return [each.id for each in sorted(by_subset.values(), key=naming.subset_order)]

    def _index(self) -> dict[str, Any]:
        return {
            "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M}",
            "with_replies": self.with_replies,
            "problems": self.problems,
            "scales": _scales(self.runs),
            "runs": [summary(run, self.nights.get(run.id), run.id in self.held) for run in reversed(self.runs)],
            "boards": boards([run for run in self.featured if not run.scale_details.of_request] or self.featured),
            "histories": [{"key": key, "run": runs[-1].id} for key, runs in self._histories.items()],
            "pairs": self.pairs if self.pairs is None else [f"{base.id}/{new.id}" for base, new in self.pairs],
        }


def _scales(runs: list[Run]) -> dict[str, Any]:
    """By key, the runs' scales and those of their action classes."""
    found: dict[Any, Any] = {}
    for key, (run, *_) in grouped(runs, naming.scale).items():
        scale, actions = run.scale_details, run.scale_details.actions
        of_actions = actions and (key if actions.name == scale.name else f"{key}/actions")
        if actions:
            found[of_actions] = _described(actions)
        found[key] = {**_described(scale), "actions": of_actions}
    return found


def _described(scale: Scale) -> dict[str, Any]:
    return {
        "meanings": scale.classes,
        "words": list(scale.words.items()),
        "of_request": scale.of_request,
        "wrong": scale.wrong,
        "expected": scale.expected,
        "measures": [{"name": m.name, "better": m.better, "direction": direction(m)} for m in scale.measures],
    }
