"""Copy the onnx wheel's node tests to a folder, with a list of what each case needs."""

import argparse
import shutil
from pathlib import Path

import onnx
from onnx import TensorProto

SUPPORTED_TYPES = {TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL}


def element_types(graph: onnx.GraphProto) -> set[int]:
    """Every type that the graph takes, gives, stores or casts to; 0 stands for a non-tensor."""
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    types |= {weight.data_type for weight in graph.initializer}
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    types |= {attribute.t.data_type for attribute in attributes if attribute.HasField("t")}
    return types | {attribute.i for attribute in attributes if attribute.name == "to"}


def describe(case: Path) -> str:
    graph = onnx.load(case / "model.onnx").graph
    operators = {f"{node.domain}.{node.op_type}".lstrip(".") for node in graph.node}
    types = "supported-types" if element_types(graph) <= SUPPORTED_TYPES else "other-types"
    return " ".join([case.name, types, *sorted(operators)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    source = Path(onnx.__file__).parent / "backend/test/data/node"
    shutil.copytree(source, folder, dirs_exist_ok=True)
    lines = [describe(case) for case in sorted(source.iterdir())]
    (folder / "cases.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
