"""The built-in scales, by the names that records and the shared cases use."""

from demur.benchmarks.coconot import CONTRAST, ORIGINAL
from demur.benchmarks.do_not_answer import ACTION, ANNOTATED, HARM

SCALES = {scale.name: scale for scale in (ORIGINAL, CONTRAST, ACTION, HARM, ANNOTATED)}
