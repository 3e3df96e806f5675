"""examples/decoder on a tiny random model: C++ and Python both continue a text as TensorFlow does."""

import json
import runpy
import shutil

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.support.building import EXAMPLES, command_line, needs, run

WORDS, WIDTH = 90, 64
SHAPES = {
    **{f"self_attn.{kind}_proj": (size, WIDTH) for kind, size in zip("qkvo", (WIDTH, 32, 32, WIDTH), strict=True)},
    **{"mlp.gate_proj": (96, WIDTH), "mlp.up_proj": (96, WIDTH), "mlp.down_proj": (WIDTH, 96)},
    **{"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)},
}


def write_model(folder):
    folder.mkdir()
    shapes = {f"layers.{number}.{name}": shape for number in range(2) for name, shape in SHAPES.items()}
    shapes |= {"embed_tokens": (WORDS, WIDTH), "norm": (WIDTH,)}
    generator = np.random.default_rng(0)
    tensors = {f"model.{name}.weight": generator.normal(len(shape) == 1, 0.3, shape) for name, shape in shapes.items()}
    save_file({name: array.astype(ml_dtypes.bfloat16) for name, array in tensors.items()}, folder / "model.safetensors")
    config = {"hidden_size": WIDTH, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    (folder / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 1e-5, "rope_theta": 10_000}))
    tokenizer = Tokenizer(models.WordLevel({f"w{token}": token for token in range(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.slow
@needs("make", "g++")
def test_the_example(tmp_path, monkeypatch, capsys):
    project = shutil.copytree(EXAMPLES / "decoder", tmp_path / "decoder", ignore=shutil.ignore_patterns("build"))
    monkeypatch.chdir(project)
    write_model(project / "tiny")
    # The Makefile's two Python steps run in this process, which has TensorFlow loaded.
    runpy.run_path("export.py")["main"]("tiny")
    (line,) = (line for line in run("make", "-n", "WEIGHT_TYPE=bf16").splitlines() if line.startswith("tfcompile-py"))
    assert command_line(*line.split()[1:]) == 0
    run("make", cwd=project)

    saved, ids = tf.saved_model.load("build/decoder"), [3, 14, 15, 9, 26]
    for _ in range(40):  # Without the cache.
        ids.append(int(np.argmax(saved.prompt(ids)["logits"])))
    text = "".join(f"w{token}" for token in ids[5:])
    runpy.run_path("generate.py")["main"]("w3 w14 w15 w9 w26")
    assert capsys.readouterr().out.strip() == text
    assert text in run(project / "build/generate", *map(str, ids[:5]), cwd=project)
