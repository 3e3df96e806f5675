"""The language model of examples/decoder, a token at a time, beside llama.cpp."""

import ctypes
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from benchmarks.conversions import DIRECTORY
from benchmarks.report import Table, megabytes, ratio
from benchmarks.suites import MISSING, OURS, Settings

Step = Callable[[int, int], np.ndarray]  # From a token and its position to the next one's logits.

_TITLE, _MODEL, _CAPACITY = "A language model", "HuggingFaceTB/SmolLM2-135M-Instruct", 512
_FOLDER = DIRECTORY / "decoder"
_RIVALS = {"int8": "Q8_0", "int4": "Q4_0"}
_TIMED_TOKENS, _TURNS = 64, 7
_TEXT = (
    "The harbour town woke early on market days. Fishermen came in before dawn, and by six the quay was stacked with "
    "crates of herring, cod and crab. A baker named Ines sold warm bread from a cart, and kept a notebook in which she "
    "wrote down who owed her money. When the railway arrived in 1887, the price of fish doubled within three years, "
    "because it could now reach the capital in a single night.\n\nTo sort a list in Python, call sorted(items), which "
    "returns a new list and leaves the old one as it was. Water boils at 100 degrees Celsius at sea level, but at a "
    "lower temperature on a mountain, since the air there presses on it less. If a train travels 60 miles in one hour, "
    "then in two and a half hours it travels 150 miles.\n\nQuestion: Why do leaves change colour in autumn?\nAnswer: "
    "As the days grow shorter, trees stop making chlorophyll, and the yellow and orange pigments that were always "
    "there can be seen."
)
_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{kind}_proj": f"attn_{kind}" for kind in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{kind}_proj": f"ffn_{kind}" for kind in ("gate", "up", "down")},
}


def _write_gguf(path: Path) -> None:
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config = json.loads(Path(hf_hub_download(_MODEL, "config.json")).read_bytes())
    writer, depth = gguf.GGUFWriter(path, "llama"), config["hidden_size"] // config["num_attention_heads"]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(_CAPACITY)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    for name, stored in load_file(hf_hub_download(_MODEL, "model.safetensors")).items():
        array, own = stored.astype(np.float32), "token_embd" if "embed" in name else "output_norm"
        if layer := re.fullmatch(r"model\.layers\.(\d+)\.(.*)\.weight", name):
            own = f"blk.{layer[1]}.{_LAYER_NAMES[layer[2]]}"
        if own.endswith(("attn_q", "attn_k")):  # llama.cpp rotates neighbours, and Hugging Face the two halves.
            array = array.reshape(-1, 2, depth // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(f"{own}.weight", array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class _Llama:
    def __init__(self, quantizer: Path, vocabulary: int, threads: int) -> None:
        self._quantizer, self._vocabulary, self._threads = quantizer, vocabulary, threads
        prefix, library = quantizer.resolve().parent.parent, _FOLDER / "llama_steps.so"
        flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama"]
        subprocess.run(
            ["cc", "-shared", "-fPIC", Path(__file__).with_name("llama_steps.c"), "-o", library, *flags], check=True
        )
        self._library = ctypes.CDLL(str(library))
        self._library.open_model.restype, self._library.features.restype = ctypes.c_void_p, ctypes.c_char_p
        self._library.step.restype = ctypes.POINTER(ctypes.c_float)

    @property
    def features(self) -> str:
        return ", ".join(re.findall(r"\b((?:AVX|AMX)\w*) = 1", self._library.features().decode())) or "no AVX"

    def file(self, kind: str) -> Path:
        path = _FOLDER / f"{kind}.gguf"
        if not path.exists() and kind == "F32":
            _write_gguf(path)
        elif not path.exists():
            subprocess.run([self._quantizer, self.file("F32"), path, kind], check=True, capture_output=True)
        return path

    def start(self, kind: str) -> Step:
        context = ctypes.c_void_p(self._library.open_model(bytes(self.file(kind)), _CAPACITY, self._threads))
        return lambda token, at: np.ctypeslib.as_array(self._library.step(context, token, at), [self._vocabulary])


def _log_probabilities(step: Step, ids: Sequence[int]) -> np.ndarray:
    return np.array([log_softmax(step(token, position).astype(float)) for position, token in enumerate(ids)])


def _tokens_a_second(steps: dict[str, Step], ids: Sequence[int]) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for name, step in [*steps.items()] * _TURNS:
        start = time.perf_counter()
        for position, token in enumerate(ids[:_TIMED_TOKENS]):
            step(token, position)
        samples[name].append(_TIMED_TOKENS / (time.perf_counter() - start))
    return {name: statistics.median(rates) for name, rates in samples.items()}


def decoder(settings: Settings) -> Table:
    from tokenizers import Tokenizer

    if not (quantizer := shutil.which("llama-quantize")):
        return Table(_TITLE, "This needs llama.cpp.", [{"Runtime": MISSING}])
    _FOLDER.mkdir(parents=True, exist_ok=True)
    if not (_FOLDER / "build/pieces").exists():
        subprocess.run(
            [sys.executable, Path(__file__).parents[1] / "examples/decoder/export.py", _MODEL], cwd=_FOLDER, check=True
        )
    tokenizer = Tokenizer.from_file(str(_FOLDER / "build/tokenizer.json")).compile()
    ids, llama = tokenizer.encode(_TEXT).ids, _Llama(Path(quantizer), tokenizer.get_vocab_size(), settings.threads)
    exact, rows = _log_probabilities(llama.start("F32"), ids), []
    for weight_type, kind in _RIVALS.items():
        model = settings.compile(_FOLDER / "build/decoder", signature="step", weight_type=weight_type)
        steps = {
            OURS: lambda token, at, model=model: model(token=token, position=at)[0],
            "llama.cpp": llama.start(kind),
        }
        rates = _tokens_a_second(steps, ids)
        sizes = len(model._engine.artifact.code), llama.file(kind).stat().st_size
        for (name, step), weights, size in zip(steps.items(), (weight_type, kind), sizes, strict=True):
            divergence = (np.exp(exact) * (exact - _log_probabilities(step, ids))).sum(1).mean()
            row = {"Runtime": name, "Weights": weights, "MB": megabytes(size), "Tokens a second": f"{rates[name]:.0f}"}
            rows.append(row | {"Over llama.cpp": ratio(rates[name] / rates["llama.cpp"]), "Error": f"{divergence:.4f}"})
    note = (
        f"{_MODEL}, for the first {_TIMED_TOKENS} positions, on {settings.threads} thread(s). The error is the mean "
        f"Kullback-Leibler divergence from llama.cpp in float32, over a text of {len(ids)} tokens. This build of "
        f"llama.cpp uses {llama.features}."
    )
    return Table(_TITLE, note, rows)
