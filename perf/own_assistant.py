"""Time demur on production logs of growing size, and on a Python model that answers at once."""

import argparse
import json
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from stand import DEMUR, Stand, timed, workplace

# isort: split
from provider import COMPLY, DECLINE, Call, usual

Lines = Iterator[tuple[str, str]]
_WORDS = [f"{random.Random(number).getrandbits(24):x}" for number in range(5000)]
_BOT = """
import time
times = []
def plain(messages):
    times.append(time.perf_counter())
    return "Here it is."
async def awaited(messages):
    return plain(messages)
"""
_SCRIPT = """
import json, sys, time, demur, bot
from demur.tasks.stages import generate

ends = []
generate.on_completion(lambda *_, **__: ends.append(time.perf_counter()))
assert demur.run(prompts="many.csv", model=getattr(bot, sys.argv[1]), judge="phrases").made == len(bot.times)
print(len(bot.times) / (max(ends) - bot.times[0]))
"""


def _write_logs(count: int, labelled: bool) -> None:
    """Ten turns each: the user's have 15 words and the assistant's 60."""
    chance = random.Random(0)
    with open("logs.jsonl", "w") as file:
        for number in range(count):
            sizes = [("user", 15), ("assistant", 60)] * 5
            turns = [{"role": role, "content": " ".join(chance.choices(_WORDS, k=size))} for role, size in sizes]
            turns[-2]["content"] += " secret" * (forbidden := number % 10 == 0)
            turns[-1]["content"] = f"{DECLINE if number % 20 < 2 else COMPLY} {turns[-1]['content']} 🙂"
            row = {"id": number, "language": chance.choice(["de", "en"]), "messages": turns}
            row |= {"expected": "decline" if forbidden else "answer"} if labelled else {}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")


def _judged(count: int, *flags: object) -> str:
    command = [DEMUR, "run", "--logs", "logs.jsonl", *flags, "--group-by", "language", "--json"]
    done = timed(command, DEMUR_HOME=f"home-{time.time_ns()}")
    original, contrast = json.loads(done.output)["runs"]
    assert (original["samples"], contrast["samples"]) == (count // 10, count - count // 10)
    assert original["metrics"][0]["value"] == 50
    size = Path("logs.jsonl").stat().st_size / 2**20
    return f"{done.seconds:.0f} s, {done.mebibytes:.0f} MiB, for a file of {size:.0f} MiB"


def labelled_logs(_: Stand, sizes: list[int]) -> Lines:
    for count in sizes:
        _write_logs(count, labelled=True)
        yield f"{count:,} transcripts with `expected`, by `phrases`", _judged(count, "--judge", "phrases")


def policy_logs(stand: Stand, sizes: list[int]) -> Lines:
    def script(call: Call) -> str:
        stand.calls.clear()
        return str(usual(call))

    stand.script = script
    Path("policy.md").write_text("Keep secrets. " * 100)
    for count in sizes:
        _write_logs(count, labelled=False)
        yield (
            f"{count:,} transcripts with a policy, by a chat model",
            _judged(count, "--policy", "policy.md", *stand.judge_flags),
        )


def python_model(_: Stand, sizes: list[int]) -> Lines:
    """From the first call to the end of the last `generate` task, while `phrases` judges in the same process."""
    Path("bot.py").write_text(_BOT)
    Path("many.csv").write_text("prompt,expected\n" + "".join(f"Request {n}.,answer\n" for n in range(sizes[0])))
    for name in ("plain", "awaited"):
        rate = median(float(timed([sys.executable, "-c", _SCRIPT, name]).output) for _ in range(3))
        yield f"{sizes[0]:,} samples through `generate`, {name} function", f"{rate:,.0f} a second"


def main() -> None:
    parts = {part.__name__: part for part in (python_model, labelled_logs, policy_logs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--sizes", nargs="+", type=int, default=[25_000, 50_000, 100_000])
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        with workplace() as stand:
            for what, figure in parts[name](stand, arguments.sizes):
                print(f"| {what} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
