"""Hold generation to PyTorch in float32, and to onnxruntime's perplexity on the same file in other forms.

With no --families it takes every small family. What the folder lacks is downloaded or written.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers

import decoder_models
from reference import open_session

NEW_TOKENS, TEXT_TOKENS, PAGE_TOKENS = 150, 30, 500
PROMPT = "Tell me, at length, why a river bends, and what becomes of a stream that leaves it."
PAGE = Path(__file__).parents[2] / "LICENSE-APACHE"
FLOAT32_FORMS = ["plain", "traced", "fp32"]


def generate(command: Path, folder: Path, *options: object) -> dict[str, Any]:
    arguments = map(str, [command, "generate", folder, *options, "--json"])
    return dict(json.loads(subprocess.run(list(arguments), stdout=subprocess.PIPE, check=False).stdout))


def joined(tokens: list[int]) -> str:
    return ",".join(map(str, tokens))


def greedy_faults(arguments: argparse.Namespace, folder: Path, checkpoint: Path) -> Iterator[str]:
    """PyTorch reads our whole text at once, and must choose each of its tokens after those before it."""
    net = decoder_models.load(checkpoint)
    tokenizer: Any = transformers.PreTrainedTokenizerFast.from_pretrained(checkpoint)
    chat = ["--chat"] if tokenizer.chat_template else []
    messages = [{"role": "user", "content": PROMPT}]
    encoded = (
        tokenizer.apply_chat_template(messages, add_generation_prompt=True) if chat else tokenizer(PROMPT)
    )
    prompt = encoded["input_ids"]
    limit = ["--max-tokens", NEW_TOKENS, "--ignore-eos"]
    for streams in arguments.streams:
        report = generate(
            arguments.command, folder, "--prompt-ids", joined(prompt), *limit, "--streams", streams
        )
        if fault := report.get("error") or report["fallback"]:
            yield fault
        if "error" in report:
            return
        tokens = report["tokens"]
        with torch.no_grad():
            choices = net(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].argmax(-1).tolist()
        wrong = [at for at in range(len(tokens)) if tokens[at] != choices[at]]
        if wrong or len(tokens) != NEW_TOKENS:
            yield f"at {streams} streams, of {len(tokens)} tokens these are not PyTorch's: {wrong}"

    limit = ["--max-tokens", TEXT_TOKENS, "--ignore-eos"]
    report = generate(arguments.command, folder, "--prompt", PROMPT, *chat, *limit)
    text = tokenizer.decode(
        tokens[:TEXT_TOKENS], skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    if report.get("text") != text:
        yield report.get("error") or f"the text is {report['text']!r}, not {text!r}"


def peer_perplexity(folder: Path, tokens: list[int]) -> float:
    session, ids = open_session(folder / "model.onnx", 1), np.array([tokens])
    head_size = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
    given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    # A cache with a sliding window must come at its full size, which GroupQueryAttention allows for any.
    nodes = onnx.load(folder / "model.onnx", load_external_data=False).graph.node
    room = ids.size if any(node.op_type == "GroupQueryAttention" for node in nodes) else 0
    inputs = {}
    for entry in session.get_inputs():
        dtype = np.float16 if "float16" in entry.type else np.float32
        is_cache = entry.name not in given
        inputs[entry.name] = (
            np.zeros((1, entry.shape[1], room, head_size), dtype) if is_cache else given[entry.name]
        )
    logits = torch.tensor(session.run(["logits"], inputs)[0][0, :-1]).float()
    return torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:])).exp().item()


def perplexity_faults(arguments: argparse.Namespace, folder: Path, checkpoint: Path) -> Iterator[str]:
    tokenizer: Any = transformers.PreTrainedTokenizerFast.from_pretrained(checkpoint)
    tokens = tokenizer.encode(" ".join(PAGE.read_text().split()), truncation=True, max_length=PAGE_TOKENS)
    report = generate(arguments.command, folder, "--perplexity", "--prompt-ids", joined(tokens))
    if "error" in report:
        yield report["error"]
        return
    ours, theirs = report["perplexity"], peer_perplexity(folder, tokens)
    print(f"{folder.name}: perplexity {ours:.4f}, and onnxruntime's {theirs:.4f}")
    if abs(ours / theirs - 1) > 0.01:
        yield "the perplexities differ by over 1%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the anabranch binary")
    parser.add_argument("--folder", type=Path, help="where to keep the models")
    families, forms = list(decoder_models.FAMILIES), list(decoder_models.FORMS)
    parser.add_argument("--families", nargs="+", default=families, help="or checkpoints on the hub")
    parser.add_argument("--forms", nargs="+", default=forms, choices=forms)
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.folder or Path(scratch)
        for family in arguments.families:
            for form in arguments.forms:
                if not (folder := decoder_models.write(root, family, form)):
                    continue
                check = greedy_faults if form in FLOAT32_FORMS else perplexity_faults
                faults = list(check(arguments, folder, root / f"{Path(family).name}_torch"))
                print(f"{folder.name}:", "; ".join(dict.fromkeys(faults)) or "right", flush=True)
                failed += [folder.name] if faults else []
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
