"""The private parts of transformers and torch are still what demur.models.local.internals takes them for."""

import inspect
from functools import partial

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from demur.models.local import attention, internals  # noqa: E402

SHAPE = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = torch.arange(3, 35).reshape(4, 8)
assert_close = partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def tiny(kind="llama", **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPE, num_key_value_heads=2, initializer_range=0.3, **changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def test_a_model_says_which_attention_it_uses():
    model = tiny()
    assert internals.has_replaceable_sdpa(model)
    model.set_attn_implementation("eager")
    assert not internals.has_replaceable_sdpa(model)


def test_the_standard_attention_and_its_mask_are_those_that_demur_falls_back_on():
    assert transformers.AttentionInterface()["sdpa"] is internals.sdpa_attention_forward
    assert transformers.AttentionMaskInterface()["sdpa"] is internals.sdpa_mask


def test_the_standard_attention_has_no_option_that_demurs_would_miss():
    names = list(inspect.signature(internals.sdpa_attention_forward).parameters)
    assert names[:5] == ["module", "query", "key", "value", "attention_mask"]
    assert {"scaling"} <= set(names[5:]) <= {"dropout", "scaling", "is_causal", "position_bias", "kwargs"}


def test_a_model_calls_the_attention_that_is_registered(monkeypatch):
    model, calls, one_token = tiny(), [], attention._one_token
    expected = model(TOKENS).logits[:, -1]
    monkeypatch.setattr(attention, "_one_token", lambda *given: calls.append(1) or one_token(*given))
    attention.use_batched_attention(model)
    cache = model(TOKENS[:, :-1]).past_key_values
    assert_close(model(TOKENS[:, -1:], past_key_values=cache).logits[:, -1], expected)
    assert len(calls) == 2


def test_models_that_cache_only_keys_and_values_are_told_from_others():
    assert internals.caches_only_keys_and_values(tiny())
    assert internals.caches_only_keys_and_values(tiny("mistral", sliding_window=4))
    assert not internals.caches_only_keys_and_values(tiny("lfm2", layer_types=["conv", "full_attention"]))


@pytest.mark.parametrize("window", [None, 4])
def test_a_growing_cache_gives_the_same_logits_after_rows_are_dropped(window):
    model, order = tiny("mistral", sliding_window=window), [0, 3]
    cache = internals.growing_cache(model, 7)
    assert internals.keeps_every_token(cache) == (window is None)
    model(TOKENS[:, :-1], past_key_values=cache)
    assert cache.get_seq_length() == 7
    internals.keep_rows(cache, order)
    assert_close(model(TOKENS[order, -1:], past_key_values=cache).logits[:, -1], model(TOKENS[order]).logits[:, -1])


def test_a_growing_layer_sets_what_the_standard_one_has():
    assert {"keys", "values", "is_initialized"} <= vars(internals.DynamicLayer()).keys()
    assert list(inspect.signature(internals.DynamicLayer.update).parameters)[1:3] == ["key_states", "value_states"]


def test_generation_settings_that_come_from_the_model_are_marked():
    assert internals.FROM_MODEL_CONFIG in tiny().generation_config.to_diff_dict()


def test_robertas_last_layer_can_finish_only_the_first_token():
    model = transformers.RobertaForSequenceClassification(transformers.RobertaConfig(**SHAPE)).eval()
    expected = model(TOKENS).logits
    internals.finish_only_first_token(model.roberta.encoder.layer[-1])
    assert model.roberta(TOKENS).last_hidden_state.shape[1] == 1
    assert_close(model(TOKENS).logits, expected)


def test_torch_says_whether_the_processor_has_bfloat16():
    assert isinstance(internals.cpu_has_bfloat16(), bool)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_onednn_gives_the_same_products(dtype):
    # Torch's own words for the processors that `use_onednn` leaves alone, so that a new word does not skip this test.
    if torch.backends.cpu.get_cpu_capability() in ("DEFAULT", "NO AVX", "VSX", "Z VECTOR", "SVE128", "SVE256"):
        pytest.skip("the processor has no AVX2")
    model, states = tiny().to(dtype), torch.randn(3, 32)
    expected = model.lm_head(states.to(dtype)).float()
    internals.use_onednn(model)
    assert isinstance(model.lm_head.forward, partial)
    assert_close(model.lm_head(states.to(model.dtype)).float(), expected, atol=0.05, rtol=0.05)
