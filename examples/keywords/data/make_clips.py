"""Writes clips.bin: the model's input for each of a few seconds of synthesised speech.

It needs Debian's flite, and numpy and pymicro-features from PyPI.
"""

import subprocess
import tempfile
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pymicro_features import MicroFrontend

# A voice of flite's, and what it says.
CLIPS = [("slt", "yes"), ("rms", "no"), ("awb", "left"), ("rms", "yes"), ("slt", "stop"), ("awb", "no")]
SAMPLE_RATE = 16_000
# The front end takes 10 ms at a time.
HOP = SAMPLE_RATE // 100


def speak(voice: str, text: str) -> NDArray[np.int16]:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["flite", "-voice", voice, "-t", text, "-o", file.name], check=True)
        with wave.open(file.name) as sound:
            return np.frombuffer(sound.readframes(SAMPLE_RATE), "<i2")


def centre(speech: NDArray[np.int16]) -> NDArray[np.int16]:
    """A second with the speech in its middle."""
    silence = SAMPLE_RATE - len(speech)
    return np.pad(speech, (silence // 2, silence - silence // 2))


def features(samples: NDArray[np.int16]) -> NDArray[np.int8]:
    """The levels of 40 bands in each of 49 frames, 20 ms apart."""
    frontend = MicroFrontend()
    outputs = [frontend.process_samples(hop.tobytes()) for hop in samples.reshape(-1, HOP)]
    frames = np.array([output.features for output in outputs if output.features])[::2]
    # The model's levels span features from 0 to 26.
    return np.array(np.round(frames * 256 / 26 - 128).clip(-128, 127), np.int8)


if __name__ == "__main__":
    clips = np.stack([features(centre(speak(voice, text))) for voice, text in CLIPS])
    clips.tofile(Path(__file__).with_name("clips.bin"))
