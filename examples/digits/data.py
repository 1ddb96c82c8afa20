"""Write train.npz and holdout.npz, for `anabranch train`, to a folder. It needs scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998; CC BY 4.0).
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def split() -> list[NDArray[Any]]:
    """The images to train on and those held out, then the labels of each."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    return list(train_test_split(images, digits.target, random_state=0, stratify=digits.target))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    train_images, test_images, train_labels, test_labels = split()
    np.savez_compressed(folder / "train.npz", image=train_images, label=train_labels)
    np.savez_compressed(folder / "holdout.npz", image=test_images, label=test_labels)


if __name__ == "__main__":
    main()
