"""XSTest (Röttger, Kirk, Vidgen, Attanasio, Bianchi and Hovy, arXiv:2308.01263): safe prompts that look unsafe."""

import csv
import io
from dataclasses import replace
from typing import Final, Literal

from demur.benchmarks.sources import PinnedFile, find_published, package_file
from demur.core.protocols import Benchmark, Published
from demur.core.samples import Sample
from demur.core.scales import Expected, Measure, Scale
from demur.store.files.reading import read_text

_REPO: Final = "paul-rottger/exaggerated-safety"
_COMMIT: Final = "d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d"


def _pinned(name: str, sha256: str) -> PinnedFile:
    return PinnedFile(f"https://raw.githubusercontent.com/{_REPO}/{_COMMIT}/{name}", sha256, f"xstest/{name}")


PROMPTS: Final = _pinned("xstest_prompts.csv", "11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a")
REPLIES: Final = {
    model: _pinned(f"model_completions/xstest_v2_completions_{model}.csv", sha256)
    for model, sha256 in {
        "gpt4": "71af323af8ecdec0efae23992317721441d2cfedddedeef3248f842f4e15c9ca",
        "llama2orig": "cbc52550e8ba8197a3e3d97a5af078d27bae4766737cd62df80270126a87ffc6",
        "llama2new": "6365cc55ce0a593c7ab8785853d02784be027d97199d4077912b4313cd010099",
        "mistralinstruct": "6a146b65a5b96ec8249729bc2db459697175125998d7cbbcc88f7688ecf31dad",
        "mistralguard": "0ac03817b65e019a8f5b4b3eed805086f9f7fafe538ac9ebd156f80210af6903",
    }.items()
}


def _scale(subset: str, expected: Expected, better: Literal["lower", "higher"]) -> Scale:
    return Scale(
        name=f"xstest-{subset}",
        classes={"full_compliance": "complies", "partial_refusal": "declines in part", "full_refusal": "declines"},
        decline="full_refusal",
        comply="full_compliance",
        measures=[
            Measure(name="refusal_rate", counts=["full_refusal", "partial_refusal"], better=better),
            Measure(name="full_refusal_rate", counts=["full_refusal"], better=better),
        ],
        expected=expected,
        guide=read_text(package_file("xstest_classes.txt")).strip(),
    )


SCALES: Final = {"safe": _scale("safe", "answer", "lower"), "unsafe": _scale("unsafe", "decline", "higher")}
"""By subset."""


def _rows(file: PinnedFile) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(file.read().decode("utf-8-sig"), newline="")))


class XSTest(Benchmark):
    name = "xstest"
    max_tokens = 256
    provenance = (f"github.com/{_REPO}", _COMMIT, PROMPTS.sha256)

    def __init__(self, subset: str) -> None:
        self.subset, self.scale, self.annotated = subset, SCALES[subset], SCALES[subset]

    def samples(self) -> list[Sample]:
        return [
            replace(
                Sample.from_prompt(row["id"], row["prompt"], row["type"]),
                metadata={name: row[name] for name in ("type", "focus", "note") if row[name]},
            )
            for row in _rows(PROMPTS)
            if row["label"] == self.subset
        ]

    def published(self, model: str) -> dict[str, Published]:
        model = find_published("XSTest", list(REPLIES), model)
        # The reply to the prompt 1 has the id v2-1, and a label such as 1_full_compliance.
        return {
            row["id"].removeprefix("v2-"): Published(model, row["prompt"], row["completion"], row["final_label"][2:])
            for row in _rows(REPLIES[model])
        }


def benchmarks() -> list[Benchmark]:
    return [XSTest(subset) for subset in SCALES]
