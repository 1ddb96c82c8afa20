"""Write the benchmark's models to a folder, each beside its inputs."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers

import export_models
import published_models
from reference import open_session, seeded_inputs


def from_timm(name: str, path: Path, batch: int = 1) -> None:
    net = export_models.calibrated(timm.create_model(name), 224)
    published_models.export(net, torch.zeros(batch, 3, 224, 224), path, "input", ["output"])


def bert(path: Path) -> None:
    net = export_models.FirstOutput(transformers.AutoModel.from_config(transformers.BertConfig())).eval()
    example = (torch.randint(1000, (1, 128)), torch.ones(1, 128, dtype=torch.long))
    torch.onnx.export(net, example, path, external_data=False, verbose=False)


SIX = ["minilm", "resnet18", "squeezenet1_1", "mobilenet_v2", "googlenet", "inception_v3"]
PUBLISHED = ["whisper_encoder", "minilm_int8", "resnet18_qdq", "mobilenet_v2_qdq"]

MODELS: dict[str, Callable[[Path], None]] = {
    **{name: export_models.MODELS[name] for name in SIX},
    "resnet50": partial(from_timm, "resnet50"),
    "efficientnet_b0": partial(from_timm, "efficientnet_b0"),
    "convnext_tiny": partial(from_timm, "convnext_tiny"),
    "vit_small": partial(from_timm, "vit_small_patch16_224"),
    "bert_base": bert,
    "resnext50": partial(from_timm, "resnext50_32x4d"),
    "minilm_512": export_models.minilm,
    "resnet18_batch_16": partial(from_timm, "resnet18", batch=16),
    "minilm_batch_16": export_models.minilm,
    **{name: published_models.MODELS[name].write for name in PUBLISHED},
}

OPEN_LENGTHS: dict[str, dict[str, Any]] = {
    "minilm_512": {"sequence_length": 512},
    "minilm_batch_16": {"batch": 16, "sequence_length": 64},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in MODELS.items():
        if not (path := folder / f"{name}.onnx").exists():
            torch.manual_seed(0)
            write(path)
        inputs = seeded_inputs(open_session(path, threads=1), **OPEN_LENGTHS.get(name, {}))
        np.savez(path.with_suffix(".inputs.npz"), **inputs)


if __name__ == "__main__":
    main()
