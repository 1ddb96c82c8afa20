"""Train the example classifier in PyTorch, and write digits.onnx and images.npz beside this script."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from data import split

FOLDER = Path(__file__).parent
EPOCHS = 30


def block(inputs: int, outputs: int, kernel: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Classifier(nn.Module):
    """Three branches that can run side by side, between a shared stem and head."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = block(1, 16, 3)
        self.narrow = block(16, 16, 3)
        self.wide = block(16, 16, 5)
        self.pooled = nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), block(16, 16, 1))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(48 * 4 * 4, 10))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        stem = self.stem(image)
        logits = self.head(torch.cat([self.narrow(stem), self.wide(stem), self.pooled(stem)], 1))
        return logits, logits.argmax(1)


def main() -> None:
    torch.manual_seed(0)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, split())

    net = Classifier()
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train_images)).chunk(40):
            optimizer.zero_grad()
            logits, _ = net(train_images[batch])
            nn.functional.cross_entropy(logits, train_labels[batch]).backward()
            optimizer.step()
    _, guesses = net.eval()(test_images)
    print(f"{(guesses == test_labels).sum()} of {len(test_labels)} held-out images are right")

    # The first held-out image of each digit, from 0 to 9.
    sample = torch.stack([test_images[test_labels == digit][0] for digit in range(10)])
    np.savez_compressed(FOLDER / "images.npz", image=sample.numpy())
    # The older exporter stores no stack traces, and so no paths, in the file.
    torch.onnx.export(
        net,
        (sample,),
        FOLDER / "digits.onnx",
        input_names=["image"],
        output_names=["logits", "digit"],
        dynamic_axes={name: {0: "batch"} for name in ["image", "logits", "digit"]},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
