"""Copy the onnx wheel's small test models to a folder, with a list that says which are plain."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

SUITES = ["node", "pytorch-converted", "pytorch-operator", "simple"]
INTEGERS = [f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]]
PLAIN_TYPES = {
    helper.np_dtype_to_tensor_dtype(np.dtype(name))
    for name in ["bool", "float16", "float32", "float64", *INTEGERS]
}


def is_plain(case: Path) -> bool:
    """Whether it is all in the default domain, and takes and gives only tensors of NumPy's numbers."""
    graph = onnx.load(case / "model.onnx").graph
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    return types <= PLAIN_TYPES and all(node.domain in ("", "ai.onnx") for node in graph.node)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    lines = []
    for suite in SUITES:
        for case in sorted((Path(onnx.__file__).parent / "backend/test/data" / suite).iterdir()):
            name = case.name if suite == "node" else f"{suite}.{case.name}"
            shutil.copytree(case, folder / name, dirs_exist_ok=True)
            lines.append(f"{name} {suite} {'plain' if is_plain(case) else 'other'}\n")
    (folder / "cases.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
