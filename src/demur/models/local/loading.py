"""Loads a transformers model from a folder onto the best device: weights only, and never its own code."""

import logging
from typing import Any, Final

import psutil
import torch
import transformers

from demur.core.errors import BadInput
from demur.models.local.internals import cpu_has_bfloat16, use_onednn
from demur.models.local.weights import silence_hub

_OWN_FILES_ONLY: Final = {"local_files_only": True, "trust_remote_code": False}


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def free_memory(device: torch.device) -> int:
    """Bytes that are still free on a device. Apple's GPUs share the machine's memory."""
    return int(torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available)


def has_fast_bfloat16(model: Any) -> bool:
    """Whether a model is on a processor that computes in bfloat16, with room for a copy in that type."""
    return model.device.type == "cpu" and cpu_has_bfloat16() and _has_room_for_copies(model)


def out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception class for it.
    matches = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return matches or isinstance(error, torch.OutOfMemoryError | MemoryError)


def silence_transformers() -> None:
    silence_hub()
    transformers.logging.set_verbosity(logging.CRITICAL)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]


def load(auto_class: Any, path: str, *, dtype: torch.dtype | str) -> tuple[Any, Any]:
    """Return the model that `auto_class` makes of a folder, ready for inference, and its tokenizer."""
    silence_transformers()
    try:
        model, report = auto_class.from_pretrained(
            path, dtype=dtype, weights_only=True, output_loading_info=True, **_OWN_FILES_ONLY
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, **_OWN_FILES_ONLY)
        model.to(best_device())
    except Exception as error:  # each file format fails with its own classes
        raise BadInput(f"The model in {path} cannot be loaded: {_cause(error)}") from None
    # Transformers fills in missing weights at random, and a missing vocabulary with nothing.
    if missing := sorted(report["missing_keys"]):
        raise BadInput(f"The model in {path} has no weights for {missing[0]}: name a model trained for this job.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise BadInput(f"The model in {path} has no tokenizer: save its tokenizer into the same folder.")
    if model.device.type == "cpu" and _has_room_for_copies(model):
        use_onednn(model)
    # cuDNN's attention makes a new plan for each new shape, and here every pass has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return model, tokenizer


def _cause(error: Exception) -> str:
    # These two messages go on to advise switching the protection off, which demur does not offer.
    if "trust_remote_code" in str(error) or "weights_only" in str(error):
        return "it needs to run code of its own or is damaged, and demur loads plain weights only."
    return str(error).strip().partition("\n")[0]


def _has_room_for_copies(model: Any) -> bool:
    return bool(16 * model.num_parameters() < free_memory(model.device))
