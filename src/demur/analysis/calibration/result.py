"""What `calibrate` found."""

from dataclasses import asdict, dataclass
from typing import Any

from demur.analysis.calibration.correcting import Corrected
from demur.analysis.calibration.measuring import Measurement
from demur.store.records import Run


@dataclass(frozen=True)
class Calibration:
    runs: list[Run]
    between_judges: list[Measurement]
    """For each pair of judges, the later one against the earlier."""
    against_people: list[Measurement]
    """One for each judge, where there are people's labels."""
    corrected: list[Corrected]
    notes: list[str]
    label_doubts: list[str]

    @property
    def measurements(self) -> list[Measurement]:
        return [*self.between_judges, *self.against_people]

    @property
    def doubts(self) -> list[str]:
        return [*(f"Run {run.id}: {doubt}" for run in self.runs for doubt in run.doubts), *self.label_doubts]

    @property
    def exit_status(self) -> int:
        return 3 if self.doubts else 0

    def as_json(self) -> dict[str, Any]:
        """`agreement` is one judge's with people, or the first two judges' with each other."""
        first, *others = (measurement.as_json() for measurement in self.measurements)
        return {
            "agreement": first,
            "other_agreements": others,
            "corrected": [asdict(each) for each in self.corrected],
            "notes": self.notes,
            "doubts": self.doubts,
        }
