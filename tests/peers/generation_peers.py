"""Generate with onnxruntime-genai and with llama.cpp, and time them."""

import ctypes
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Takes a prompt, and yields the greedy tokens that follow it.
Generate = Callable[[list[int]], Iterator[int]]


class Turn(NamedTuple):
    prompt_rate: float
    decode_rate: float
    peak_mb: float


def genai(folder: Path, threads: int, capacity: int) -> Generate:
    import onnxruntime_genai

    config = onnxruntime_genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = onnxruntime_genai.Model(config)
    settings = onnxruntime_genai.GeneratorParams(model)
    settings.set_search_options(do_sample=False, min_length=capacity, max_length=capacity)
    unused = [onnxruntime_genai.Generator(model, settings) for _ in range(2)]

    def generate(prompt: list[int]) -> Iterator[int]:
        generator = unused.pop()
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


def llama_cpp(file: Path, threads: int, capacity: int) -> Generate:
    """Through its C interface, since the file has no tokenizer."""
    import llama_cpp as llama

    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(file), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = capacity, threads, threads
    context = llama.llama_init_from_model(model, settings)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def generate(tokens: list[int]) -> Iterator[int]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        while True:
            batch = (ctypes.c_int32 * len(tokens))(*tokens)
            if status := llama.llama_decode(context, llama.llama_batch_get_one(batch, len(tokens))):
                raise RuntimeError(f"llama_decode gave {status}")
            logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), [vocabulary])
            tokens = [int(logits.argmax())]
            yield tokens[0]

    return generate


PEERS = {"onnxruntime-genai": genai, "llama.cpp": llama_cpp}


def resident_mb(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def take_turn(peer: str, path: Path, threads: int, prompt: list[int], new_tokens: int) -> Turn:
    """In a process of its own, after a short text that warms it. The memory leaves out the interpreter's."""
    interpreter_mb = resident_mb("VmRSS")
    generate = PEERS[peer](path, threads, len(prompt) + new_tokens + 1)
    list(zip(range(2), generate(prompt[:8]), strict=False))
    start = time.perf_counter()
    times = [time.perf_counter() for _ in zip(range(new_tokens), generate(prompt), strict=False)]
    rates = len(prompt) / (times[0] - start), (new_tokens - 1) / (times[-1] - times[0])
    return Turn(*rates, resident_mb("VmHWM") - interpreter_mb)


def write_gguf(checkpoint: Path, file: Path, is_quantised: bool) -> None:
    """A Llama, with every matrix in Q4_0 or in float32."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((checkpoint / "config.json").read_text())
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        weight: Any = tensor.float().numpy()
        # llama.cpp rotates neighbours, where Transformers rotates the two halves of a head.
        if rotated := heads if "q_proj" in name else key_heads if "k_proj" in name else 0:
            weight = weight.reshape(rotated, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        kinds = gguf.GGMLQuantizationType
        kind = kinds.Q4_0 if is_quantised and weight.ndim == 2 else kinds.F32
        writer.add_tensor(str(names.get_name(name, [".weight"])), gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
