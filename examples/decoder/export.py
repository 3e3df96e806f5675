"""Write a Llama-style model from Hugging Face as a SavedModel that keeps its key-value cache in variables.

python export.py [MODEL_NAME_OR_FOLDER]
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (lets numpy read bfloat16)
import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

CAPACITY = 512


class Decoder(tf.Module):
    def __init__(self, config: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
        self.heads, self.groups = config["num_attention_heads"], config["num_key_value_heads"]
        self.depth, self.epsilon = config["hidden_size"] // self.heads, config["rms_norm_eps"]
        self.weights = {name.removeprefix("model."): tf.Variable(array) for name, array in tensors.items()}
        angles = np.outer(range(CAPACITY), config["rope_theta"] ** -np.linspace(0, 1, self.depth // 2, endpoint=False))
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        empty = np.zeros((self.groups, CAPACITY, self.depth), np.float32)
        self.caches = [[tf.Variable(empty), tf.Variable(empty)] for _ in range(config["num_hidden_layers"])]

    def _weight(self, name: str) -> tf.Tensor:
        return tf.cast(self.weights[f"{name}.weight"], tf.float32)

    def _dense(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.matmul(x, self._weight(name), transpose_b=True)

    def _norm(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + self.epsilon) * self._weight(name)

    def _rotate(self, x: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        (first, second), cos, sin = tf.split(x, 2, -1), tf.gather(self.cos, positions), tf.gather(self.sin, positions)
        cos, sin = cos[:, None], sin[:, None]
        return tf.concat([first * cos - second * sin, second * cos + first * sin], -1)

    def _attend(self, x: tf.Tensor, name: str, caches: list[tf.Variable], positions: tf.Tensor) -> tf.Tensor:
        count, is_step = tf.shape(x)[0], x.shape[0] == 1
        queries, keys, values = (
            tf.reshape(self._dense(x, f"{name}.{kind}_proj"), [count, heads, self.depth])
            for kind, heads in (("q", self.heads), ("k", self.groups), ("v", self.groups))
        )
        queries = tf.reshape(
            self._rotate(queries, positions), [count, self.groups, self.heads // self.groups, self.depth]
        )
        seen = []
        for cache, new in zip(caches, (self._rotate(keys, positions), values), strict=True):
            if is_step:
                cache[:, positions[0]].assign(new[0])
                seen.append(cache[:, : positions[0] + 1])
            else:
                seen.append(tf.transpose(new, [1, 0, 2]))
                cache[:, :count].assign(seen[-1])
        scores = tf.einsum("qghd,gkd->ghqk", queries, seen[0]) * self.depth**-0.5
        scores = scores if is_step else tf.where(positions <= positions[:, None], scores, -np.inf)
        attended = tf.einsum("ghqk,gkd->qghd", tf.nn.softmax(scores), seen[1])
        return self._dense(tf.reshape(attended, [count, self.heads * self.depth]), f"{name}.o_proj")

    def _logits(self, ids: tf.Tensor, positions: tf.Tensor) -> dict[str, tf.Tensor]:
        x = tf.gather(self._weight("embed_tokens"), ids)
        for number, caches in enumerate(self.caches):
            layer = f"layers.{number}"
            x += self._attend(self._norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", caches, positions)
            normal = self._norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (self._dense(normal, f"{layer}.mlp.{kind}_proj") for kind in ("gate", "up"))
            x += self._dense(gate * tf.sigmoid(gate) * up, f"{layer}.mlp.down_proj")
        head = "lm_head" if "lm_head.weight" in self.weights else "embed_tokens"
        return {"logits": self._dense(self._norm(x[-1][None], "norm"), head)[0]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False)
    def prompt(self, ids: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._logits(ids, tf.range(tf.shape(ids)[0]))

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)] * 2, autograph=False)
    def step(self, token: tf.Tensor, position: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._logits(token[None], position[None])


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    def file(name: str) -> str:
        return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

    decoder = Decoder(json.loads(Path(file("config.json")).read_bytes()), load_file(file("model.safetensors")))
    tf.saved_model.save(decoder, "build/decoder", {"prompt": decoder.prompt, "step": decoder.step})
    tokenizer = Tokenizer.from_file(shutil.copyfile(file("tokenizer.json"), "build/tokenizer.json")).compile()
    # For the C++ program, which has no tokenizer.
    pieces = [tokenizer.decode([token]) for token in range(tokenizer.get_vocab_size())]
    Path("build/pieces").write_bytes("\0".join(piece.replace("\0", "") for piece in pieces).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
