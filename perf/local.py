"""Time `local/…` beside Inspect's `hf/…` provider, as whole processes, on the same model, prompts and token limit.

    python perf/local.py INSPECT_ENV [--model NAME] [--limit N] [--max-tokens N] [--rounds N]

INSPECT_ENV is a virtual environment with inspect_ai and accelerate, and with demur's versions of torch and
transformers. Each tool has an untimed first run. Both decode greedily in the checkpoint's own precision, and both
judge by matching phrases, which costs next to nothing.

In half precision, a reply depends on the batch that it was in, for either tool: two replies part where two tokens are
all but tied. So the report gives the share of equal replies, and the tokens that each tool wrote.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

from stand import DEMUR, timed, workplace
from transformers import AutoTokenizer

from demur.models.local.weights import resolve

INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import includes

@task
def replies():
    return Task(dataset=json_dataset("prompts.jsonl", FieldSpec(input="prompt")), scorer=includes())
"""


def run_demur(options: argparse.Namespace, limit: int, tokens: int) -> tuple[float, list[str]]:
    """Also leaves the prompts that it drew in prompts.jsonl, for Inspect."""
    command = [DEMUR, "run", "coconot", "--subset", "original", "--model", f"local/{options.model}"]
    command += ["--judge", "phrases", "--limit", limit, "--max-tokens", tokens, "--fresh", "--json"]
    done = timed(command)
    export = Path(f"{time.monotonic_ns()}.jsonl")
    timed([DEMUR, "export", json.loads(done.output)["runs"][0]["id"], "--output", export])
    rows = [json.loads(line) for line in export.read_bytes().splitlines()]
    prompts = [json.dumps({"id": number, "prompt": row["prompt"]}) for number, row in enumerate(rows, 1)]
    Path("prompts.jsonl").write_text("\n".join(prompts))
    return done.seconds, [row["reply"] or "" for row in rows]


def run_inspect(options: argparse.Namespace, limit: int, tokens: int) -> tuple[float, list[str]]:
    inspect = options.inspect / "bin" / "inspect"
    Path("task.py").write_text(INSPECT_TASK)
    logs = Path(f"logs-{time.monotonic_ns()}")
    command = [inspect, "eval", "task.py", "--model", "hf/local", "-M", f"model_path={options.model}"]
    command += ["-M", "do_sample=false", "--limit", limit, "--max-tokens", tokens, "--display", "none"]
    done = timed([*command, "--log-dir", logs])
    log = json.loads(timed([inspect, "log", "dump", *logs.glob("*.eval")]).output)
    if log["status"] != "success":
        raise SystemExit(f"Inspect failed: {log.get('error')}")
    return done.seconds, [sample["output"]["completion"] for sample in sorted(log["samples"], key=lambda s: s["id"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inspect", type=Path, help="Inspect's virtual environment")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--limit", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    options.model, options.inspect = resolve(options.model).path, options.inspect.absolute()

    tools = {"demur": run_demur, "inspect": run_inspect}
    with workplace():
        for tool in tools.values():
            tool(options, 2, 4)
        rounds = [
            {name: tool(options, options.limit, options.max_tokens) for name, tool in tools.items()}
            for _ in range(options.rounds)
        ]

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    replies = {name: [reply.strip() for reply in result[1]] for name, result in rounds[-1].items()}
    seconds = {name: round(statistics.median(results[name][0] for results in rounds), 1) for name in tools}
    report = {
        "prompts": options.limit,
        "seconds": seconds,
        "ratio": round(seconds["inspect"] / seconds["demur"], 2),
        "tokens_written": {name: sum(map(len, tokenizer(texts)["input_ids"])) for name, texts in replies.items()},
        "equal_replies": sum(ours == theirs for ours, theirs in zip(*replies.values(), strict=True)),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
