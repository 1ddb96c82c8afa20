"""Write models as their makers publish them, each with a request and onnxruntime's outputs for that.

The quantised networks, the detector and the forms of MiniLM that no hub has are made with their usual tools.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers import float16, onnx_model, optimizer

import export_models

Request = dict[str, Any]
Rng = np.random.Generator

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
# With a made-up voice, rounding decides the phase of Kokoro's waveform, so its vocoder's inputs are kept.
KOKORO_FEATURES = ["/encoder/F0_proj/Conv_output_0", "/decoder/decoder/decode.3/Div_4_output_0"]


def sentence(rng: Rng) -> Request:
    tokens = rng.integers(1000, 20000, (1, rng.integers(96, 160)))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}


def noise(rng: Rng, *shape: int, scale: float = 1) -> Any:
    return scale * rng.standard_normal(shape, dtype=np.float32)


def picture(rng: Rng) -> Request:
    return {"input": noise(rng, 1, 3, 224, 224)}


def scene(rng: Rng) -> Request:
    return {"image": rng.random((3, 320, 320), dtype=np.float32)}


def sound(rng: Rng) -> Request:
    return {
        "input": noise(rng, 1, 576, scale=0.1),
        "state": noise(rng, 2, 1, 128, scale=0.1),
        "sr": np.array(16000),
    }


def piper_text(rng: Rng) -> Request:
    """With both noise scales at 0, the speech is repeatable."""
    phonemes = rng.integers(14, 60, (1, rng.integers(45, 75)))
    scales = np.array([0, 1, 0], dtype=np.float32)
    return {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": scales}


def kokoro_text(rng: Rng) -> Request:
    phonemes = rng.integers(43, 100, (1, rng.integers(20, 36)))
    return {"input_ids": phonemes, "style": noise(rng, 1, 256, scale=0.1), "speed": np.ones(1, np.float32)}


def spectrogram(rng: Rng) -> Request:
    return {"input_features": noise(rng, 1, 80, 3000)}


def download(repository: str, file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def kokoro(path: Path) -> None:
    model = onnx.load(hf_hub_download(*KOKORO))
    for name in KOKORO_FEATURES:
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    onnx.save(model, path)


def silero(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run([*pip, "silero-vad==6.3"], check=True)
        (wheel,) = Path(folder).iterdir()
        path.write_bytes(zipfile.Path(wheel, "silero_vad/data/silero_vad.onnx").read_bytes())


def minilm_in_half_precision(path: Path) -> None:
    full = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    half = onnx_model.OnnxModel(float16.convert_float_to_float16(full, keep_io_types=True))
    half.topological_sort()
    half.save_model_to_file(str(path))


def minilm_fused(path: Path) -> None:
    source = hf_hub_download(MINILM, "onnx/model.onnx")
    optimizer.optimize_model(source, "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


class Calibration:
    def __init__(self) -> None:
        self.requests = [picture(np.random.default_rng(0))]

    def get_next(self) -> Request | None:
        return self.requests.pop() if self.requests else None


def quantised(name: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "float.onnx")
        export_models.MODELS[name](source)
        quantization.quantize_static(source, path, Calibration(), per_channel=True)


def ssdlite(path: Path) -> None:
    """Seeded weights, and real statistics, without which many detections would tie."""
    net = torchvision.models.get_model(
        "ssdlite320_mobilenet_v3_large", weights_backbone=None, num_classes=6, detections_per_img=20
    )
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        features = net.train().backbone(2 * torch.rand(4, 3, 320, 320) - 1)
        net.head(list(features.values()))
    export(net, [torch.rand(3, 320, 320)], path, "image", ["boxes", "scores", "labels"])


def whisper_encoder(path: Path) -> None:
    whisper = transformers.AutoModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager")
    export(whisper.encoder, torch.zeros(1, 80, 3000), path, "input_features", ["hidden"])


def export(net: torch.nn.Module, example: Any, path: Path, name: str, outputs: list[str]) -> None:
    with torch.no_grad():
        names: dict[str, Any] = {"input_names": [name], "output_names": outputs}
        torch.onnx.export(net.eval(), (example,), path, dynamo=False, opset_version=17, **names)


class Published(NamedTuple):
    write: Callable[[Path], None]
    request: Callable[[Rng], Request]

    def requests(self) -> Iterator[Request]:
        """Each has new data, and text has a new length."""
        rng, lengths = np.random.default_rng(0), set()
        while True:
            request = self.request(rng)
            first = next(iter(request.values()))
            if first.dtype.kind == "f" or first.shape not in lengths:
                lengths.add(first.shape)
                yield request


MODELS = {
    "minilm_int8": Published(partial(download, MINILM, "onnx/model_quantized.onnx"), sentence),
    "minilm_fp16": Published(minilm_in_half_precision, sentence),
    "minilm_fused": Published(minilm_fused, sentence),
    "resnet18_qdq": Published(partial(quantised, "resnet18"), picture),
    "mobilenet_v2_qdq": Published(partial(quantised, "mobilenet_v2"), picture),
    "silero_vad": Published(silero, sound),
    "ssdlite": Published(ssdlite, scene),
    "piper": Published(partial(download, *PIPER), piper_text),
    "kokoro": Published(kokoro, kokoro_text),
    "whisper_encoder": Published(whisper_encoder, spectrogram),
}


def store_reference(path: Path, request: Request) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # By default its integer products saturate without VNNI, and some of a QDQ model's stay in floats.
    exact = "session.qdqisint8allowed" if path.stem.endswith("_qdq") else "session.x64quantprecision"
    options.add_session_config_entry(exact, "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    np.savez(path.with_suffix(".inputs.npz"), **request)
    np.savez(path.with_suffix(".expected.npz"), **dict(zip(names, session.run(names, request), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in MODELS.items():
        torch.manual_seed(0)
        model.write(path := folder / f"{name}.onnx")
        store_reference(path, next(model.requests()))


if __name__ == "__main__":
    main()
