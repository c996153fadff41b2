"""Finding a model's files, and their version."""

import os
import subprocess
import sys

import pytest

from demur.core.errors import BadInput
from demur.models.local.weights import needed_files, resolve

SMALL = "sentence-transformers/all-MiniLM-L6-v2"


def python(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, **environment}, capture_output=True, text=True
    )


def test_a_folders_version_follows_its_content_alone(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    files = [folder / name for name in ("config.json", "model.safetensors", "chat_template.jinja")]
    for file in files:
        file.write_text("1")
    versions = [resolve(str(folder)).version]
    for file in files:
        before = file.stat()
        file.write_text("2")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        versions.append(resolve(str(folder)).version)
    assert len(set(versions)) == 4
    (folder / "README.md").write_text("Notes")
    (folder / "optimizer.pt").write_text("3")
    assert resolve(str(folder.rename(tmp_path / "moved"))).version == versions[-1]


def test_folders_that_hold_no_model(tmp_path):
    with pytest.raises(BadInput, match="holds no model"):
        resolve(str(tmp_path))
    for name in ("", str(tmp_path / "missing"), "./missing", "a/b/c"):
        with pytest.raises(BadInput, match="no model folder"):
            resolve(name)


def test_only_one_copy_of_the_weights_and_no_code_is_fetched():
    rest = ["config.json", "pytorch_model.bin", "training_args.bin", "own.py", "tf_model.h5", "onnx/config.json"]
    assert needed_files(rest) == ["config.json", "pytorch_model.bin"]
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "model.safetensors.index.json"]
    assert needed_files([*rest, *shards, "consolidated.safetensors"]) == ["config.json", *shards]
    assert needed_files(["config.json", "model.gguf"]) == []


def test_a_hub_model_is_found_again_with_no_network():
    pytest.importorskip("torch")
    weights = resolve(SMALL)
    assert len(weights.version) == 40
    script = f"""
import sys
from demur.models.local.weights import resolve
print(resolve({SMALL!r}), "torch" in sys.modules)
resolve("nobody/nothing")
"""
    done = python(script, HF_HUB_OFFLINE="1")
    assert done.stdout == f"{weights} False\n"
    assert "BadInput: 'nobody/nothing' is not a folder, is not in the cache" in done.stderr


@pytest.mark.parametrize("call", ["resolve('owner/name')", "Generator('.')", "select_guidelines(['a'], ['b'])"])
def test_a_missing_extra_says_how_to_install_it(call):
    script = f"""
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
import demur.judges.classifier.scoring
from demur.pipeline.fetch import select_guidelines
from demur.models.local.generation import Generator
from demur.models.local.weights import resolve
{call}
"""
    assert "BadInput: Local models, classifier judges and guidelines need the `local` extra" in python(script).stderr
