"""Write the benchmark's models to a folder, and inputs beside each ONNX file that is there."""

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
from benchmark_lists import LISTS, SIX
from reference import open_session, seeded_inputs


def from_timm(name: str, path: Path, batch: int = 1, **options: Any) -> None:
    net = export_models.calibrated(timm.create_model(name, **options), 224)
    published_models.export(net, torch.zeros(batch, 3, 224, 224), path, "input", ["output"])


# By default, an untrained residual branch is all zeros.
resnet = partial(from_timm, zero_init_last=False)


def bert(path: Path) -> None:
    net = export_models.FirstOutput(transformers.AutoModel.from_config(transformers.BertConfig())).eval()
    example = (torch.randint(1000, (1, 128)), torch.ones(1, 128, dtype=torch.long))
    torch.onnx.export(net, example, path, external_data=False, verbose=False)


MODELS: dict[str, Callable[[Path], None]] = {
    **{name: export_models.MODELS[name] for name in SIX},
    "resnet50": partial(resnet, "resnet50"),
    "efficientnet_b0": partial(from_timm, "efficientnet_b0"),
    "convnext_tiny": partial(from_timm, "convnext_tiny", ls_init_value=0.1),
    "vit_small": partial(from_timm, "vit_small_patch16_224"),
    "bert_base": bert,
    "resnext50": partial(resnet, "resnext50_32x4d"),
    "minilm_512": export_models.minilm,
    "resnet18_batch_16": partial(resnet, "resnet18", batch=16),
    "minilm_batch_16": export_models.minilm,
    **{name: published_models.MODELS[name].write for name in ["whisper_encoder", *LISTS["quantised"]]},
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
    for path in folder.glob("*.onnx"):
        inputs = seeded_inputs(open_session(path, threads=1), **OPEN_LENGTHS.get(path.stem, {}))
        np.savez(path.with_suffix(".inputs.npz"), **inputs)


if __name__ == "__main__":
    main()
