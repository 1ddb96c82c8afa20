"""Writes a first corpus for each fuzz target: seeds.py ANABRANCH NODE_TESTS CORPUS."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 4096

EVERY_FIELD = {
    "alignment": 16,
    "wait_cost": 1,
    "adjacent": [["a", "b"]],
    "buffers": [{"name": name, "bytes": 96} for name in "abc"]
    + [{"name": "p", "bytes": 8, "kind": "parameter"}],
    "kernels": [
        {
            "name": "even",
            "writes": [{"buffer": "a", "start": 0, "bytes": 8, "stride": 16, "count": 6}],
            "cost": 9,
        },
        {
            "name": "odd",
            "writes": [{"buffer": "a", "start": 8, "bytes": 8, "stride": 16, "count": 6}],
            "cost": 9,
        },
        {"name": "pinned", "reads": ["a"], "writes": ["b"], "streams": [1, 2], "cost": 5},
        {"name": "free", "reads": ["a"], "writes": ["c"], "cost": 5},
        {"name": "update", "reads": ["b", "c", "p"], "writes": ["p"]},
    ],
}
IN_REGIONS = EVERY_FIELD | {
    "regions": [{"name": "fast", "capacity": 192}, {"name": "slow", "capacity": 1024}],
    "buffers": [
        {"name": "a", "bytes": 96},
        {"name": "b", "bytes": 96, "regions": ["fast", "slow"]},
        {"name": "c", "bytes": 96, "regions": ["slow"]},
        {"name": "p", "bytes": 8, "kind": "parameter"},
    ],
}
OVERLAPPED = [graph | {"steps_in_flight": 3} for graph in (EVERY_FIELD, IN_REGIONS)]


def with_settings_as_weights(case: Path) -> bytes:
    """A node test whose later inputs are weights, as they are in a real model."""
    model = onnx.load(case / "model.onnx")
    for position, value in list(enumerate(model.graph.input))[1:]:
        if value.type.tensor_type.elem_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.INT64):
            stored = onnx.load_tensor(case / f"test_data_set_0/input_{position}.pb")
            array = numpy_helper.to_array(stored)
            model.graph.initializer.append(
                helper.make_tensor(value.name, stored.data_type, array.shape, array.ravel())
            )
            model.graph.input.remove(value)
    return bytes(model.SerializeToString())


def main() -> None:
    command, node_tests, corpus = map(Path, sys.argv[1:])
    for target in (ROOT / "tests/fuzz/fuzz_targets").glob("*.rs"):
        (corpus / target.stem).mkdir(parents=True, exist_ok=True)

    for case in node_tests.iterdir():
        if (case / "model.onnx").exists():
            for form, model in enumerate(
                [(case / "model.onnx").read_bytes(), with_settings_as_weights(case)]
            ):
                if len(model) <= MOST_BYTES:
                    (corpus / "onnx" / f"{case.name}-{form}").write_bytes(model)

    generator = [sys.executable, ROOT / "tests/peers/random_tflite.py", corpus / "tflite", "--count=540"]
    subprocess.run([*map(str, generator)], check=True)
    for path in list((corpus / "tflite").iterdir()):
        if path.suffix != ".tflite" or path.stat().st_size > MOST_BYTES:
            path.unlink()

    graphs = [*ROOT.glob("examples/*.json"), ROOT / "examples/firmware/plan/graph.json"]
    texts = [*map(json.dumps, [EVERY_FIELD, IN_REGIONS, *OVERLAPPED]), *map(Path.read_text, graphs)]
    for number, text in enumerate(texts):
        graph = corpus / f"graph_json/{number}.json"
        graph.write_text(text)
        needed = max(min(kernel.get("streams", [0])) for kernel in json.loads(text)["kernels"]) + 1
        for streams in (str(max(needed, 2) + spare) for spare in (0, 1)):
            plans = [f"plan_json/{number}-{streams}.json", f"plan_file/{number}-{streams}.plan"]
            outputs = [f"--output={corpus / plan}" for plan in plans]
            subprocess.run(
                [command, "plan", graph, "--streams", streams, *outputs], check=True, capture_output=True
            )

    for dtype in ["<f4", ">f8", "<f2", "<i8", "u1", "?"]:
        array = np.arange(6).reshape(2, 3).astype(dtype)
        np.save(corpus / f"arrays/{array.dtype.name}.npy", array.T)
        np.savez(corpus / f"arrays/{array.dtype.name}.npz", x=array)
        np.savez_compressed(corpus / f"arrays/{array.dtype.name}-compressed.npz", x=array, y=array[0])
    (corpus / "buffer_list/plain").write_text("id,lower,upper,size\na,0,2,30\nb,1,3,20\nc,2,5,7\nd,0,5,1\n")
    (corpus / "buffer_list/sheet").write_text(
        'Title\nID;Lower;Upper;Size;alignment\n"a";0;2;1 024;8\nb;1;3;2,0;3\n'
    )


if __name__ == "__main__":
    main()
