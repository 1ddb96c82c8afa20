"""DFT, STFT, the windows and MelWeightMatrix."""

from typing import Any

import numpy as np
from onnx import TensorProto

from . import Array, Case, Iterator, Rng, constant, floats, single


def as_complex(x: Array) -> Array:
    return np.asarray(x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]])


def as_parts(x: Array, like: Array) -> Array:
    return np.stack([x.real, x.imag] if np.iscomplexobj(x) else [x], -1).astype(like.dtype)


def dft(x: Array, axis: int, length: int | None = None, inverse: int = 0, onesided: int = 0) -> Case:
    """Expects NumPy's transform, since onnxruntime's loses digits at lengths that are no power of two."""
    transforms: list[list[Any]] = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]]
    signal = as_complex(x).real if onesided and not inverse else as_complex(x)
    expected = as_parts(transforms[inverse][onesided](signal, length, axis % x.ndim), x)
    stated = None if length is None else constant(length)
    case = single("DFT", x, stated, constant(axis), inverse=inverse, onesided=onesided)
    return case.expecting(expected).within(0, 20 * np.finfo(x.dtype).eps * np.abs(expected).max(initial=0))


def transforms(rng: Rng) -> Iterator[Case]:
    for length in [1, 2, 5, 64, 65, 251, 257, 400, 2 * 263, 37 * 41, 4096]:
        yield dft(floats(rng, 2, length, 1), 1, onesided=length % 2)
        yield dft(floats(rng, 3, length, 2), -2, inverse=length % 3 % 2)
        yield dft(floats(rng, 2, length // 2 + 1, 2), 1, length, inverse=1, onesided=1)
    for inverse, onesided, parts in [(0, 0, 2), (0, 1, 1), (1, 0, 1), (1, 1, 2)]:
        for axis, stated in [(0, None), (1, 4), (2, 11), (-3, 70)]:
            yield dft(floats(rng, 3, 6, 5, parts), axis, stated, inverse, onesided)
    yield dft(floats(rng, 7, 2), 0)
    yield dft(floats(rng, 0, 300, 1), 1)
    yield dft(floats(rng, 2, 3 * 257, 2, dtype=np.float64), 1)
    x = floats(rng, 2, 8, 4, 2)
    yield single("DFT", x).within(0, 1e-5)
    yield single("DFT", x, opset=17).within(0, 1e-5)
    yield single("DFT", x, np.array(16), axis=2, inverse=1, opset=17).within(0, 1e-5)
    yield single("DFT", x, None, constant(-1)).refused("real and imaginary")
    yield single("DFT", x, constant(0)).refused("dft_length is 0")
    yield single("DFT", floats(rng, 2, 8, 3)).refused("last axis of 1 or 2")


def short_time_transforms(rng: Rng) -> Iterator[Case]:
    for samples, length, step in [
        (64, 16, 4),
        (103, 20, 5),
        (50, 7, 3),
        (40, 4, 9),
        (8, 8, 1),
        (999, 400, 160),
    ]:
        x, window, hop = floats(rng, 2, samples, 1), floats(rng, length), constant(step)
        yield single("STFT", x, hop, window).within(0, 2e-3)
        yield single("STFT", x[..., 0], hop, constant(window), constant(length), onesided=0).within(0, 2e-3)
        z = floats(rng, 2, samples, 2)
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(z), length, 1)[:, ::step]
        case = single("STFT", z, hop, None, np.array(length), onesided=0)
        yield case.expecting(as_parts(np.fft.fft(frames), z)).within(0, 5e-5)
    x = floats(rng, 1, 8, 1)
    yield single("STFT", x, constant(1), floats(rng, 9)).refused("does not fit")
    yield single("STFT", x, constant(0), floats(rng, 4)).refused("frame_step is 0")
    yield single("STFT", x, constant(1), floats(rng, 4), constant(5)).refused("the window is")


def tables() -> Iterator[Case]:
    for operator in ["HannWindow", "HammingWindow", "BlackmanWindow"]:
        for size, periodic in [(0, 1), (1, 1), (2, 0), (9, 0), (400, 1)]:
            yield single(operator, np.int32(size), periodic=periodic).within(0, 1e-6)
        yield single(operator, constant(10), output_datatype=TensorProto.DOUBLE).within(0, 1e-6)
        yield single(operator, constant(-1)).refused("size is -1")
    for bands, length, rate, low, high in [
        (8, 16, 8192, 0, 4096),
        (80, 400, 16000, 20, 7600),
        (3, 511, 44100, 300, 300),
    ]:
        yield single("MelWeightMatrix", *map(constant, [bands, length, rate, float(low), float(high)]))
    yield single("MelWeightMatrix", *map(constant, [8, 16, 8192, 0.0, 9000.0])).refused("no range")


def cases(rng: Rng) -> Iterator[Case]:
    yield from transforms(rng)
    yield from short_time_transforms(rng)
    yield from tables()
