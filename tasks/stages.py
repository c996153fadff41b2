"""fetch, generate, judge, parse and aggregate. Each takes the command's context and a `name` for the Prefect UI first.

A task takes another's result inside a list. Given a bare future, Prefect would ask its server for that task's state,
and a server that has gone away would then stop the run.
"""

import time
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from demur.analysis.metrics import aggregate_verdicts
from demur.core.calls import Reasoning
from demur.core.protocols import Benchmark, Judge
from demur.core.scales import Scale
from demur.pipeline.context import Context
from demur.pipeline.fetch import FetchConfig, select_prompts
from demur.pipeline.generate import generate_replies
from demur.pipeline.judge import StartReviews, judge_replies
from demur.pipeline.parse import parse_reviews
from demur.pipeline.plan import GenerateConfig, judge_key
from demur.pipeline.second_pass import Recheck, StoredReview, recheck_reviews
from demur.runtime.cache import Output, cached_task
from demur.schemas.checks import keys_of, store_checked
from demur.store.reuse import Reuse
from demur.store.tables import Row, read_table


def _fetch_key(benchmark: Benchmark, config: FetchConfig, **_: Any) -> Any:
    decisions = config.decisions and (
        config.decisions.id,
        config.decisions.tables["verdicts"],
        config.decisions.failed_samples,
    )
    selected = (config.limit, config.guidelines, [*map(sorted, config.baselines)], config.shard_size, decisions)
    return benchmark.title, benchmark.provenance, benchmark.scale_from, *selected


@cached_task(5, _fetch_key)
def fetch(context: Context, name: str, benchmark: Benchmark, config: FetchConfig) -> Output:
    shards, data = select_prompts(context.home, benchmark, config)
    return Output(tables=[store_checked(context.home, "prompts", shard) for shard in shards], data=data)


def _generate_key(context: Context, shard: str, config: GenerateConfig, **rest: Any) -> Any:
    return context.command.snapshot, shard, config.identity, rest["shards"], rest["reasoning"], rest["version"]


@cached_task(5, _generate_key)
def generate(
    context: Context,
    name: str,
    shard: str,
    config: GenerateConfig,
    shards: str,
    reasoning: Reasoning,
    version: str | None,
    start_reviews: StartReviews,
) -> Output:
    """`shards` names all of the run's prompts tables, in one string, since Prefect walks through any list it is given.

    `reasoning` only goes into the cache key.
    """
    prompts = read_table(context.home, [shard]).to_pylist()
    rows = generate_replies(context, prompts, config, shards.split(), version, start_reviews)
    keys = [(prompt["id"], epoch + 1) for prompt in prompts for epoch in range(config.condition.epochs)]
    output = _output(store_checked(context.home, "replies", rows, keys), rows)
    output.oldest = min(row["at"] or time.time() for row in rows)
    return output


def _judging(judge: Judge, reuse: Reuse) -> Any:
    """Only a deterministic judge's work is shared between snapshots, and `--rejudge` repeats even that."""
    return judge_key(judge), judge.deterministic or reuse.snapshot, reuse.rejudged


def _judge_key(shard: str, replies: list[Output], judge: Judge, reuse: Reuse, **_: Any) -> Any:
    return shard, replies[0].tables, _judging(judge, reuse), reuse.distrusted, reuse.version


@cached_task(4, _judge_key)
def judge(context: Context, name: str, shard: str, replies: list[Output], judge: Judge, reuse: Reuse) -> Output:
    prompts = read_table(context.home, [shard])
    replied = read_table(context.home, replies[0].tables, ["id", "epoch", "outcome", "reply"])
    rows = judge_replies(context, prompts.to_pylist(), replied.to_pylist(), judge, reuse)
    output = _output(store_checked(context.home, "reviews", rows, keys_of(replied)), rows)
    output.borrowed = {index: row["borrowed"] for index, row in enumerate(rows) if row["borrowed"]}
    return output


@task(cache_policy=NO_CACHE, persist_result=False, task_run_name="recheck {name}")
def recheck(context: Context, name: str, reviews: list[StoredReview]) -> Recheck:
    return recheck_reviews(context, reviews)


@cached_task(4, lambda shards, judge, reuse, mode, **_: (shards, _judging(judge, reuse), mode))
def parse(
    context: Context, name: str, shards: list[tuple[str, str, str]], judge: Judge, reuse: Reuse, mode: str
) -> Output:
    rows, keys = [], []
    for shard in shards:
        prompts, replies, reviews = (read_table(context.home, [table]) for table in shard)
        rows += parse_reviews(prompts.to_pylist(), replies.to_pylist(), reviews.to_pylist(), judge, mode)
        keys += keys_of(replies)
    return Output(tables=[store_checked(context.home, judge.scale, rows, keys)])


@cached_task(2, lambda verdicts, scale, undecided, **_: (verdicts[0].tables, scale.identity, undecided))
def aggregate(context: Context, name: str, verdicts: list[Output], scale: Scale, undecided: float) -> Output:
    rows = aggregate_verdicts(read_table(context.home, verdicts[0].tables), scale.measures, undecided)
    return Output(tables=[store_checked(context.home, "metrics", rows)])


def _output(table: str, rows: list[Row]) -> Output:
    return Output(tables=[table], rows=len(rows), complete=all(row["outcome"] != "failed" for row in rows))
