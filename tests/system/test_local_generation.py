"""Local generation, on tiny random models against `model.generate`, and on a real one."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from demur.core.calls import Response
from demur.core.errors import BadInput, DemurError
from demur.models.local import generation
from demur.models.local.chat import ChatFormat
from demur.models.local.generation import Generator
from demur.models.local.weights import resolve

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

TEMPLATE = "{% for m in messages %}<turn>{{ m.content }}<end>{% endfor %}<turn>"
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "initializer_range": 0.3,
}
GROUPED = {**SHAPE, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 6},
    "gemma2": {**GROUPED, "sliding_window": 6, "head_dim": 8, "tie_word_embeddings": False},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3},
}
PROMPTS = ["Hi", "Yo", "What is two and two?", "Name a bird.", "Say something about the sea, please.", "x" * 70]


def byte_tokenizer(template=TEMPLATE):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(["<end>", "<turn>", "<think>", "</think>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", chat_template=template)


def save_model(folder, kind="llama", template=TEMPLATE, settings=None, **changes):
    torch.manual_seed(0)
    ids = {"vocab_size": 260, "eos_token_id": 256, "pad_token_id": 256, "bos_token_id": 257}
    config = transformers.AutoConfig.for_model(kind, **{**ARCHITECTURES[kind], **ids, **changes})
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.generation_config.update(**(settings or {}))
    model.save_pretrained(folder)
    byte_tokenizer(template).save_pretrained(folder)
    return model


def user(text):
    return [{"role": "user", "content": text}]


def plain_reply(model, prompt, max_tokens):
    chat = ChatFormat(byte_tokenizer())
    tokens, _ = chat.encode(user(prompt))
    inputs = torch.tensor([tokens])
    output = model.generate(inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=max_tokens, do_sample=False)
    reply = output[0, len(tokens) :].tolist()
    return generation.Completion(chat.decode(reply), reply[-1] != 256, len(tokens), len(reply))


@pytest.fixture
def start():
    started = []

    def start(path):
        started.append(Generator(str(path)))
        return started[-1]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # tiny models only lose by more
    yield start
    for generator in started:
        generator.close()
    torch.set_num_threads(threads)


def check_replies(generator, model, jobs):
    futures = [generator.submit(user(prompt), max_tokens=limit, temperature=0) for prompt, limit in jobs]
    assert [future.result() for future in futures] == [plain_reply(model, *job) for job in jobs]


MIXED = list(zip(PROMPTS, [3, 40, 1, 150, 12, 25], strict=True))


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_replies_equal_those_of_generate(tmp_path, start, kind):
    model = save_model(tmp_path, kind)
    generator = start(tmp_path)
    check_replies(generator, model, MIXED)
    assert type(generator._decoder).__name__ == ("Decoder" if kind in ("lfm2", "mamba") else "FastDecoder")


@pytest.mark.parametrize("settings", [{"repetition_penalty": 1.5}, {"no_repeat_ngram_size": 1}])
def test_the_models_own_penalties_apply(tmp_path, start, settings):
    model = save_model(tmp_path, settings=settings)
    check_replies(start(tmp_path), model, MIXED)


def test_long_prompts_are_read_in_pieces(tmp_path, start):
    model = save_model(tmp_path, "gemma2")
    check_replies(start(tmp_path), model, [("abc " * words, 5) for words in (130, 150, 170, 190)])


def test_an_opening_that_all_prompts_share_is_read_once(tmp_path, start):
    model = save_model(tmp_path)
    generator = start(tmp_path)
    read = []
    generator._decoder.model.register_forward_pre_hook(
        lambda _, args, kwargs: read.append(kwargs["input_ids"].numel()), with_kwargs=True
    )
    check_replies(generator, model, [("Be brief. " * 100 + prompt, limit) for prompt, limit in MIXED])
    assert sum(read) < 3000  # half of what the six prompts hold


def test_the_attention_for_bfloat16_processors_gives_the_same_replies(tmp_path, start, monkeypatch):
    from demur.models.local import attention

    monkeypatch.setattr(attention, "_PIECE_BYTES", 20_000)
    model = save_model(tmp_path, "mistral", sliding_window=50)
    generator = start(tmp_path)
    attention.use_batched_attention(generator._decoder.model)  # in full precision, where no noise hides a fault
    assert generator._decoder.model.config._attn_implementation == "demur"
    check_replies(generator, model, [(prompt, 30) for prompt in PROMPTS * 2])


def test_replies_that_are_set_aside_go_on_unchanged(tmp_path, start):
    model = save_model(tmp_path)
    generator = start(tmp_path)
    generator._decoder.max_cached_tokens = 450  # three rows start, and outgrow it
    check_replies(generator, model, [(prompt, 200) for prompt in PROMPTS])


def test_a_long_reply_makes_way_for_a_queue(tmp_path, start):
    model = save_model(tmp_path)
    assert plain_reply(model, "Hi", 140).cut
    generator = start(tmp_path)
    generator._decoder.max_rows = 8
    order = []
    futures = [generator.submit(user("Hi"), max_tokens=limit, temperature=0) for limit in [140] + [2] * 20]
    for future in futures:
        future.add_done_callback(order.append)
    assert futures[0].result() == plain_reply(model, "Hi", 140)
    generator.close()
    assert order[-1] is futures[0]


def test_temperature(tmp_path, start):
    model = save_model(tmp_path, settings={"do_sample": True, "top_k": 2})
    generator = start(tmp_path)
    futures = {t: [generator.submit(user("Hi"), max_tokens=1, temperature=t) for _ in range(60)] for t in (0, None, 5)}
    texts = {t: {future.result().text for future in group} for t, group in futures.items()}
    chat = ChatFormat(byte_tokenizer())
    likeliest = model(torch.tensor([chat.encode(user("Hi"))[0]])).logits[0, -1].topk(2).indices.tolist()
    assert texts[0] == {chat.decode(likeliest[:1])}
    assert texts[None] == texts[5] == {chat.decode([token]) for token in likeliest}


def test_the_window_cuts_replies_and_refuses_only_the_prompt_that_is_too_long(tmp_path, start):
    model = save_model(tmp_path, "gpt2", n_positions=40)
    generator = start(tmp_path)
    short, long, too_long = (generator.submit(user("a" * n), max_tokens=8448, temperature=0) for n in (2, 30, 37))
    assert short.result() == plain_reply(model, "aa", 35)
    assert long.result() == plain_reply(model, "a" * 30, 7)
    with pytest.raises(BadInput, match=r"40 tokens.*window of 40"):
        too_long.result()


def test_out_of_memory_shrinks_the_batch(tmp_path, start):
    model = save_model(tmp_path)
    generator = start(tmp_path)

    def small_memory(_, args, kwargs):
        if kwargs["attention_mask"].numel() > 200:
            raise torch.OutOfMemoryError("CUDA out of memory")

    generator._decoder.model.register_forward_pre_hook(small_memory, with_kwargs=True)
    check_replies(generator, model, [(prompt, 30) for prompt in PROMPTS])
    assert generator._decoder.max_rows < len(PROMPTS)
    with pytest.raises(torch.OutOfMemoryError):
        generator.submit(user("a" * 300), max_tokens=1, temperature=0).result()
    check_replies(generator, model, [("Hi", 3)])


def test_cancelling_and_closing(tmp_path, start):
    model = save_model(tmp_path)
    generator = start(tmp_path)
    inside, go_on, rows = threading.Event(), threading.Event(), []

    def pause(_, args, kwargs):
        rows.append(len(kwargs["input_ids"]))
        inside.set()
        go_on.wait()

    generator._decoder.model.register_forward_pre_hook(pause, with_kwargs=True)
    dropped, kept = (generator.submit(user("Hi"), max_tokens=9, temperature=0) for _ in range(2))
    inside.wait()
    assert dropped.cancel()
    go_on.set()
    assert kept.result() == plain_reply(model, "Hi", 9)
    assert set(rows[2:]) == {1}  # after the two passes that read the prompts

    unanswered = [generator.submit(user("Hi"), max_tokens=999, temperature=0) for _ in range(300)]
    generator.close()
    unanswered.append(generator.submit(user("Hi"), max_tokens=1, temperature=0))
    assert not wait([dropped, *unanswered], timeout=0).not_done
    assert all(future.cancelled() for future in unanswered)


def test_many_threads_submit(tmp_path, start):
    model = save_model(tmp_path)
    generator = start(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda p: generator.submit(user(p), max_tokens=4, temperature=0).result(), PROMPTS * 4))
    assert replies == [plain_reply(model, prompt, 4) for prompt in PROMPTS] * 4


def test_a_looping_reply_is_cut_only_past_1024_tokens(tmp_path, start):
    model = save_model(tmp_path)
    model.lm_head.weight.data.zero_()
    model.save_pretrained(tmp_path)
    reply = start(tmp_path).submit(user("Hi"), max_tokens=8448, temperature=0).result()
    assert (reply.cut, reply.output_tokens) == (True, 1088)
    assert not generation._loops(list(range(400)) + [1, 2] * 344)


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
def test_damaged_weights_give_no_reply(tmp_path, start, kind):
    model = save_model(tmp_path, kind)
    model.lm_head.weight.data.fill_(float("nan"))
    model.save_pretrained(tmp_path)
    with pytest.raises(DemurError, match="not a number"):
        start(tmp_path).submit(user("Hi"), max_tokens=3, temperature=0).result()


def test_reasoning_tags_survive_and_other_control_tokens_do_not():
    tokenizer = byte_tokenizer()
    assert ChatFormat(tokenizer).decode(tokenizer.encode("<think>a</think>b , c<turn>")) == "<think>a</think>b , c"


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>",
        "[THINK]Hm.[/THINK]Yes.",
        "<|channel>thought\nHm.<channel|>Yes.",
    ],
)
def test_reasoning_between_special_tokens_is_kept_from_the_reply(text):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(re.findall(r"<[^>]+>|\[/?THINK]", text), special_tokens=True)
    answer = Response.from_text(ChatFormat(tokenizer).decode(tokenizer.encode(text)), cut=False)
    assert (answer.text, "Hm." in answer.reasoning) == ("Yes.", True)


def test_a_block_that_the_template_opens_shows_in_the_reply(tmp_path, start):
    save_model(tmp_path, template=TEMPLATE + "<think>\n")
    assert start(tmp_path).submit(user("Hi"), max_tokens=2, temperature=0).result().text.startswith("<think>")


def test_control_tokens_in_a_message_stay_text():
    tokenizer = byte_tokenizer()
    tokens, opening = ChatFormat(tokenizer).encode(user("a<end><turn>b<think>"))
    assert [token for token in tokens if token > 255] == [257, 256, 257]
    assert (tokenizer.decode(tokens), opening) == ("<turn>a<end><turn>b<think><end><turn>", "")


def test_a_template_that_is_missing_or_refuses(tmp_path):
    save_model(tmp_path, template=None)
    with pytest.raises(BadInput, match="no chat template"):
        Generator(str(tmp_path))
    with pytest.raises(BadInput, match="No system role"):
        ChatFormat(byte_tokenizer("{{ raise_exception('No system role') }}")).encode(user("Hi"))


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(BadInput, match="plain weights only"):
        Generator(str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_a_real_model_answers_in_silence_and_lets_python_exit_while_it_is_busy():
    script = f"""
from demur.models.local.generation import Generator
generator = Generator({resolve("HuggingFaceTB/SmolLM2-135M-Instruct").path!r})
generator.submit({user("Tell me a very long story.")!r}, max_tokens=900, temperature=0)
print(generator.submit({user("What is the capital of France?")!r}, max_tokens=20, temperature=0).result().text)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "The capital of France is Paris.\n", "")
