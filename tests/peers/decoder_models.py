"""Write decoders as people ship them: small ones of several families with seeded weights, or a checkpoint.

FAMILY_FORM is a folder for `anabranch generate`, and FAMILY_torch is the checkpoint that it was made from.
"""

import argparse
import contextlib
import io
import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download

END = "<|end|>"
SIZES = {"hidden_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2, "max_position_embeddings": 512}
GROUPED = {"intermediate_size": 192, "num_key_value_heads": 2}
# Gemma scales its embedding up, so with that as its head it would only repeat itself.
GEMMA = GROUPED | {"head_dim": 64, "query_pre_attn_scalar": 48, "tie_word_embeddings": False}
# The window is shorter than a test's text, and every other layer sees past it.
ALTERNATING = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": GROUPED,
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 192},
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 64, "tie_word_embeddings": True},
    "gemma2": GEMMA | ALTERNATING | {"attn_logit_softcapping": 5.0},
    "gemma3_text": GEMMA | ALTERNATING,
    "phi3": GROUPED | {"original_max_position_embeddings": 512},
    "mistral": GROUPED | {"sliding_window": 24},
}
# onnxruntime-genai's builder lacks the first two, cannot read the third, and drops the last one's window.
ONLY_EXPORTED = {"gpt2", "gpt_neox", "gemma3_text", "mistral"}


def load(checkpoint: Path) -> Any:
    loader = transformers.AutoModelForCausalLM
    return loader.from_pretrained(checkpoint, dtype=torch.float32, attn_implementation="eager").eval()


def write_checkpoint(family: str, folder: Path) -> None:
    """A token is a byte. The weights are large enough that each token depends on all that came before."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: number for number, token in enumerate([END, *alphabet])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END).save_pretrained(folder)

    ids = {"vocab_size": 320, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family], **ids)
    torch.manual_seed(0)
    net = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in net.named_parameters():
        weight.data += torch.randn_like(weight) * (0.02 if "embed" in name or "wte" in name else 0.12)
    net.save_pretrained(folder)


def build(precision: str, checkpoint: Path, folder: Path) -> None:
    from onnxruntime_genai.models import builder

    logging.disable(logging.INFO)
    log = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as cache,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        arguments = (None, str(checkpoint), str(folder), precision, "cpu", cache)
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"]))


class Step(torch.nn.Module):
    """Takes a cache, and returns a longer one."""

    def __init__(self, net: Any, makes_masks: bool) -> None:
        super().__init__()
        self.net, self.makes_masks = net, makes_masks

    def forward(self, tokens: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache: Any = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        if self.makes_masks:
            mask = self.additive_masks(mask, torch.arange(tokens.shape[1]) + past[0].shape[2])
        out = self.net(input_ids=tokens, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def additive_masks(self, mask: Any, queries: Any) -> Any:
        ages = queries[:, None] - torch.arange(mask.shape[1])
        full = (ages >= 0) & (mask[:, None, None, :] > 0)
        window = getattr(self.net.config, "sliding_window", None)
        seen = {"full_attention": full, "sliding_attention": full & (ages < window) if window else full}
        masks = {kind: torch.where(seen[kind], 0.0, torch.finfo(torch.float32).min) for kind in seen}
        return masks if getattr(self.net.config, "layer_types", None) else masks["sliding_attention"]


def export(file: str, checkpoint: Path, folder: Path, makes_masks: bool = False) -> None:
    """Standard operators only, with the names that Hugging Face's exports use."""
    net, tokens = load(checkpoint), torch.ones(1, 3, dtype=torch.long)
    with torch.no_grad():
        layers = net(tokens[:, :2], use_cache=True).past_key_values.layers
    past = [part for layer in layers for part in (layer.keys, layer.values)]
    parts = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    inputs = dict.fromkeys(["input_ids", "attention_mask", "position_ids"], (1, "sequence_length"))
    inputs["attention_mask"] = (1, "total_sequence_length")
    inputs |= {f"past_key_values.{part}": (2, "past_sequence_length") for part in parts}
    outputs = {"logits": (1, "sequence_length")}
    outputs |= {f"present.{part}": (2, "total_sequence_length") for part in parts}
    axes = {name: {0: "batch_size", axis: dim} for name, (axis, dim) in (inputs | outputs).items()}

    example = (tokens, torch.ones(1, 5, dtype=torch.long), torch.tensor([[2, 3, 4]]), *past)
    names: dict[str, Any] = {"input_names": [*inputs], "output_names": [*outputs], "dynamic_axes": axes}
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        step = Step(net, makes_masks).eval()
        torch.onnx.export(step, example, folder / file, dynamo=False, opset_version=17, **names)
    for source in [*checkpoint.glob("*.json"), *checkpoint.glob("*.jinja")]:
        shutil.copyfile(source, folder / source.name)


FORMS: dict[str, Callable[[Path, Path], None]] = {
    "plain": partial(export, "model.onnx", makes_masks=True),
    # Laid out as Optimum's exports are on the hub, and with the masks that Transformers makes itself.
    "traced": partial(export, "onnx/model.onnx"),
    **{precision: partial(build, precision) for precision in ["fp32", "fp16", "int8", "int4"]},
}


def write(root: Path, family: str, form: str) -> Path | None:
    """The folder, unless the family has no such form. A family may also be a checkpoint's name on the hub."""
    if family in ONLY_EXPORTED and form not in ("plain", "traced"):
        return None
    checkpoint, folder = (root / f"{Path(family).name}_{suffix}" for suffix in ("torch", form))
    if not checkpoint.exists() and family in FAMILIES:
        write_checkpoint(family, checkpoint)
    elif not checkpoint.exists():
        snapshot_download(family, local_dir=checkpoint, allow_patterns=["*.json", "*.safetensors", "*.jinja"])
    if not folder.exists():
        FORMS[form](checkpoint, folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), help="or checkpoints on the hub")
    parser.add_argument("--forms", nargs="+", default=list(FORMS), choices=list(FORMS))
    arguments = parser.parse_args()
    for form in arguments.forms:
        for family in arguments.families:
            if folder := write(arguments.folder, family, form):
                print(folder, flush=True)


if __name__ == "__main__":
    main()
