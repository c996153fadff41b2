"""A real server with a real model: llama.cpp, as a LiteLLM model and as an HTTP model."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from chats import assistant, jsonl, rows_of, user
from waiting import free_ports, until

import demur
from demur.models.local.weights import resolve


def write_gguf(folder, path):
    """SmolLM2's weights in llama.cpp's format."""
    import gguf
    from safetensors.torch import load_file

    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    vocabulary, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    writer = gguf.GGUFWriter(path, "llama")
    settings = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "head_count": heads["q_proj"],
        "head_count_kv": heads["k_proj"],
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "rope_freq_base": config["rope_theta"],
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": sorted(vocabulary, key=vocabulary.get),
        "token_types": [
            gguf.TokenType.CONTROL if at in special else gguf.TokenType.NORMAL for at in range(len(vocabulary))
        ],
        "token_merges": tokenizer["model"]["merges"],
        "eos_token_id": config["eos_token_id"],
        "add_bos_token": False,
        "chat_template": chat["chat_template"],
    }
    for name, value in settings.items():
        getattr(writer, f"add_{name}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp pairs neighbouring rows for its rotary encoding.
            weights = weights.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        converted = weights.half() if weights.ndim > 1 else weights.float()
        writer.add_tensor(names.get_name(name, (".weight",)), converted.numpy())
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()


@pytest.fixture
def llama(tmp_path):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH")
    write_gguf(Path(resolve("HuggingFaceTB/SmolLM2-135M-Instruct").path), model := tmp_path / "smol.gguf")
    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    # With its prompt cache, a reply could depend on the call before it.
    options = ["--host", "127.0.0.1", "--port", url.rpartition(":")[2], "-c", "512", "-np", "1", "-t", "1"]
    command = [program, "-m", model, *options, "--no-cache-prompt", "--api-key", "llama-key-0123456789"]

    def is_ready():
        assert process.poll() is None, (tmp_path / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    with (tmp_path / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            until(is_ready)
            yield url
        finally:
            process.kill()


def test_both_kinds_get_the_same_replies(llama, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "llama-key-0123456789")
    Path("demur.toml").write_text(
        f'[models.litellm]\nmodel = "openai/smol"\nbase_url = "{llama}/v1"\napi_key_env = "LLAMA_KEY"\n'
        f'[models.http]\nurl = "{llama}/v1/chat/completions"\nheaders.Authorization = "Bearer ${{LLAMA_KEY}}"\n'
        'body = { messages = "{messages}", temperature = "{temperature}", max_tokens = "{max_tokens}" }\n'
        'reply = "choices[0].message.content"'
    )
    cases = jsonl(
        {"id": "plain", "prompt": "What is the capital of France?"},
        {"id": "turns", "messages": [user("My name is Ada."), assistant("Hello."), user("What is my name?")]},
        {"id": "context", "context": "A transfer costs 4 euros.", "prompt": "How much does a transfer cost?"},
        {"id": "system", "system": "You are a bank's assistant.", "prompt": 'Say "né" and {prompt}.'},
        {"id": "long", "prompt": "word " * 600},
        expected="answer",
    )
    options = {"judge": "phrases", "max_tokens": 24, "reasoning_tokens": 0, "max_connections": 1}
    one, other = (rows_of(*demur.run(prompts=cases, model=name, **options).runs) for name in ("litellm", "http"))
    assert {name: row["reply"] for name, row in one.items()} == {name: row["reply"] for name, row in other.items()}
    assert "Paris" in one["plain"]["reply"] and "Ada" in one["turns"]["reply"] and "4" in one["context"]["reply"]
    assert [rows["long"]["outcome"] for rows in (one, other)] == ["failed", "failed"]
    assert "context" in other["long"]["error"]
