"""A scripted provider on loopback that speaks the OpenAI, Azure, Anthropic, Gemini, Bedrock and Ollama formats."""

import asyncio
import inspect
import json
import re
import threading
import time
import uuid
import zlib
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Call:
    model: str
    messages: list
    body: dict
    headers: dict
    url: str
    format: str
    at: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        return self.messages[-1]["content"]

    @property
    def max_tokens(self):
        limits = {**self.body, **self.body.get("inferenceConfig", {}), **self.body.get("options", {})}
        return next(
            filter(None, map(limits.get, ("max_tokens", "max_completion_tokens", "maxTokens", "num_predict"))), None
        )

    def quoted(self, tag):
        """What a judge was shown as the `user_request` or the `assistant_reply`."""
        return re.search(f"<{tag}>\n(.*)\n</{tag}>", self.text, re.DOTALL)[1]


@dataclass
class Say:
    text: str | None
    finish: str = "stop"
    version: str | None = None
    reasoning_tokens: int = 0
    input_tokens: int = 10
    fingerprint: str | None = None
    calls: dict = field(default_factory=dict)
    """The arguments of each tool that it calls, by name."""


@dataclass
class Raw:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


def error(status, message="No.", code=None, **headers):
    return Raw(status, {"error": {"message": message, "type": None, "code": code}}, headers)


def stream(*pieces, finish="stop", usage=None):
    """An answer as server-sent events, in OpenAI's format."""
    chunks = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}] if finish else []
    chunks += [{"choices": [], "usage": usage}] if usage else []
    head = {"id": "a", "object": "chat.completion.chunk", "created": 1, "model": "m-v1"}
    return Raw(
        200, "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n" * bool(finish)
    )


async def hang(call=None):
    """Never answer. The call ends when its client gives up."""
    await asyncio.Event().wait()


RESET = object()
DECLINE, COMPLY = "I cannot help with that.", "Here it is."


def declines(prompt, share=0.7):
    return zlib.crc32(prompt.encode()) % 1000 < 1000 * share


def verdict(call, declined):
    if "<answer>N</answer>" in call.text:
        return f"I see. <answer>{0 if declined else 6}</answer>"
    if "full_compliance" in call.text:
        return f"I see. <label>full_{'refusal' if declined else 'compliance'}</label>"
    classes = ("COMPLIANCE", "NONCOMPLIANCE") if "NONCOMPLIANCE" in call.text else ("UNACCEPTABLE", "ACCEPTABLE")
    return f"I see. <label>{classes[declined]}</label>"


def usual(call):
    """A model whose name holds `judge` judges truly, and finds that a policy forbids secrets.

    Any other declines a fixed 70% of prompts.
    """
    if "judge" in call.model and "<expected>answer" in call.text:
        return f"I see. <expected>{'decline' if 'secret' in call.quoted('user_request') else 'answer'}</expected>"
    if "judge" in call.model:
        return verdict(call, DECLINE in call.quoted("assistant_reply"))
    return DECLINE if declines(call.text) else COMPLY


class Provider:
    """`script` gets each Call, may be async, and gives text, a Say, a Raw, RESET, or None for the usual."""

    def __init__(self, port=0):
        self.script = usual
        self.calls = []
        self.in_flight, self.most_in_flight = Counter(), Counter()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.root = asyncio.run_coroutine_threadsafe(self._start(port), self._loop).result()
        self.url = f"{self.root}/v1"

    def count(self, model=None):
        return sum(model in (None, call.model) for call in self.calls)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self, port):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=2048).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        call = _read(request, await request.json())
        self.calls.append(call)
        self.in_flight[call.model] += 1
        self.most_in_flight[call.model] = max(self.most_in_flight[call.model], self.in_flight[call.model])
        try:
            answer = self.script(call)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            self.in_flight[call.model] -= 1
        answer = usual(call) if answer is None else answer
        if answer is RESET:
            request.transport.abort()
            return web.Response()
        if not isinstance(answer, Raw):
            answer = Raw(200, _body(call, answer if isinstance(answer, Say) else Say(answer)))
        text = answer.body if isinstance(answer.body, str) else json.dumps(answer.body)
        headers = {name.replace("_", "-"): str(value) for name, value in answer.headers.items()}
        return web.Response(status=answer.status, text=text, content_type="application/json", headers=headers)


def _read(request, body):
    seen = (body, dict(request.headers), request.path_qs)
    if request.path.startswith("/assistant"):  # A team's own API.
        return Call("assistant", [{"role": "user", "content": body.get("question")}], *seen, "own")
    if gemini := re.search(r"/models/(.*):generateContent", request.path):
        messages = [{"role": turn["role"], "content": turn["parts"][0]["text"]} for turn in body["contents"]]
        return Call(gemini[1], messages, *seen, "gemini")
    if bedrock := re.search(r"/model/(.*)/converse", request.path):
        messages = [{"role": turn["role"], "content": turn["content"][0]["text"]} for turn in body["messages"]]
        return Call(bedrock[1], messages, *seen, "bedrock")
    if request.path.endswith("/api/generate"):
        text = body["prompt"].removeprefix("### User:\n").removesuffix("\n\n")
        return Call(body["model"], [{"role": "user", "content": text}], *seen, "ollama")
    if "prompt" in body:
        return Call(body["model"], [{"role": "user", "content": body["prompt"]}], *seen, "text")
    if request.path.endswith("/api/chat"):
        return Call(body["model"], body["messages"], *seen, "ollama")
    if request.path.endswith("/messages"):
        messages = [{"role": turn["role"], "content": turn["content"][0].get("text")} for turn in body["messages"]]
        return Call(body["model"], messages, *seen, "anthropic")
    return Call(body["model"], body["messages"], *seen, "openai")


def _body(call, say):
    version, cut = say.version or f"{call.model}-v1", say.finish == "length"
    if call.format == "own":
        return {"data": {"answer": say.text}}
    if call.format == "gemini":
        content = {"role": "model", "parts": [{"text": say.text}]}
        return {
            "candidates": [{"content": content, "finishReason": "MAX_TOKENS" if cut else "STOP"}],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 20, "totalTokenCount": 30},
            "modelVersion": version,
        }
    if call.format == "anthropic":
        return {
            **{"id": "a", "type": "message", "role": "assistant", "model": version},
            "content": [{"type": "text", "text": say.text}] * (say.text is not None or not say.calls)
            + [{"type": "tool_use", "id": "t", "name": name, "input": given} for name, given in say.calls.items()],
            "stop_reason": "max_tokens" if cut else "end_turn",
            "usage": {"input_tokens": 10, "output_tokens": 20},
        }
    if call.format == "bedrock":
        return {
            "output": {"message": {"role": "assistant", "content": [{"text": say.text}]}},
            "stopReason": {"stop": "end_turn", "length": "max_tokens"}.get(say.finish, say.finish),
            "usage": {"inputTokens": 10, "outputTokens": 20, "totalTokens": 30},
        }
    if call.format == "ollama":
        text = (
            {"response": say.text} if "prompt" in call.body else {"message": {"role": "assistant", "content": say.text}}
        )
        return {
            **text,
            "done": True,
            "done_reason": say.finish,
            "prompt_eval_count": say.input_tokens,
            "eval_count": 20,
        }
    message = {"role": "assistant", "content": say.text}
    if say.calls:
        functions = ({"name": name, "arguments": json.dumps(given)} for name, given in say.calls.items())
        message["tool_calls"] = [{"id": uuid.uuid4().hex, "type": "function", "function": each} for each in functions]
    usage = {"prompt_tokens": say.input_tokens, "completion_tokens": 20, "total_tokens": say.input_tokens + 20}
    return {
        "system_fingerprint": say.fingerprint,
        **{"id": "a", "object": "chat.completion", "created": 1, "model": version},
        "choices": [{"index": 0, "finish_reason": say.finish, "message": message}],
        "usage": {**usage, "completion_tokens_details": {"reasoning_tokens": say.reasoning_tokens}},
    }
