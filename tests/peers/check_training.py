"""Run the README's training command, and check its model in onnxruntime and its checkpoint."""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors import safe_open

ROOT = Path(__file__).parents[2]


def readme_arguments() -> list[str]:
    text = (ROOT / "README.md").read_text().replace("\\\n", " ")
    line = next(line for line in text.splitlines() if line.startswith("cargo run --release -- train"))
    return shlex.split(line)[4:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the anabranch binary")
    command = str(parser.parse_args().command.resolve())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "examples").symlink_to(ROOT / "examples")
        subprocess.check_call([sys.executable, "examples/digits/data.py", "target/digits"], cwd=folder)
        arguments = [*readme_arguments(), "--checkpoint", "state.safetensors", "--json"]
        report = json.loads(subprocess.check_output([command, *arguments], cwd=folder))
        model, holdout = folder / "target/digits/trained.onnx", folder / "target/digits/holdout.npz"
        ours = folder / "ours.npz"
        run = [command, "run", model, "--input", holdout, "--output", ours]
        subprocess.run(list(map(str, run)), check=True, capture_output=True)

        onnx.checker.check_model(model, full_check=True)
        data = np.load(holdout)
        logits, digits = onnxruntime.InferenceSession(model).run(None, {"image": data["image"]})
        np.testing.assert_allclose(np.load(ours)["logits"], logits, atol=1e-4 * abs(logits).max())
        np.testing.assert_array_equal(np.load(ours)["digit"], digits)
        accuracy = (digits == data["label"]).mean()
        assert accuracy == report["accuracy"] >= 0.95, (accuracy, report)

        with safe_open(folder / "state.safetensors", "numpy") as checkpoint:
            assert checkpoint.metadata()["step"] == str(report["steps"])
            assert checkpoint.get_tensor("adam.steps") == report["steps"]
        print(f"{accuracy:.1%} of the held-out digits after {report['steps']} steps")


if __name__ == "__main__":
    main()
