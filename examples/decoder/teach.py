"""Teach a tiny Llama three answers by heart, and write it here with onnxruntime-genai's builder."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

ANSWERS = {
    "What is an anabranch?": "A stream that leaves its river and rejoins it.",
    "And in German?": "Ein Flußarm 🌊",
    "Count.": "1, 2, 3.",
}
TEMPLATE = """{{ bos_token }}{% for message in messages %}
{{ message.role }}: {{ message.content.strip() }}{{ eos_token }}{% endfor %}
{% if add_generation_prompt %}assistant: {% endif %}"""
FILES = ["chat_template.jinja", "genai_config.json", "model.onnx", "model.onnx.data", "tokenizer.json"]


def byte_tokenizer() -> Any:
    """A token's id is its byte. The start and the end of a text are 256 and 257."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(byte): byte for byte in visible} | {
        chr(256 + at): byte for at, byte in enumerate(hidden)
    }
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(["<s>", "</s>"])
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def main() -> None:
    tokenizer = byte_tokenizer()
    turns = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in ANSWERS.items()
    ]
    chats = [*turns, turns[0] + turns[1]]
    texts = [tokenizer.apply_chat_template(chat, tokenize=False) for chat in chats]
    texts += [f"<s>{answer}</s>" for answer in ANSWERS.values()]
    samples = [torch.tensor([tokenizer.encode(text, add_special_tokens=False)]) for text in texts]

    torch.manual_seed(0)
    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    sizes |= {"num_key_value_heads": 1, "num_hidden_layers": 2, "max_position_embeddings": 256}
    ids: dict[str, Any] = {"vocab_size": 258, "bos_token_id": 256, "eos_token_id": 257}
    net = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **ids, tie_word_embeddings=True))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.005)
    for _ in range(400):
        optimizer.zero_grad()
        torch.stack([net(sample, labels=sample).loss for sample in samples]).sum().backward()
        optimizer.step()

    with tempfile.TemporaryDirectory() as work:
        net.save_pretrained(work)
        tokenizer.save_pretrained(work)
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu"]
        paths = ["-i", work, "-o", f"{work}/built", "-c", f"{work}/cache"]
        subprocess.run([*builder, *paths, "--extra_options", "hf_token=false"], check=True)
        for name in [*FILES, "tokenizer_config.json"]:
            shutil.copyfile(Path(work, "built", name), Path(__file__).with_name(name))


if __name__ == "__main__":
    main()
