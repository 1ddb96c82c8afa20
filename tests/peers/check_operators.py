"""Run small models through the command, and compare their outputs with onnxruntime's or with stored ones."""

import argparse
import importlib
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import operator_cases
from operator_cases import Array, Case

# Relative and absolute, by the type's name.
TOLERANCES = {
    "float64": (1e-9, 1e-11),
    "float32": (1e-4, 1e-5),
    "float16": (2e-3, 1e-3),
    "bfloat16": (2e-2, 1e-2),
}
ONNX_TOLERANCE = (1e-3, 1e-7)
TIMEOUT_SECONDS = 120
BAD_INPUT = 2


def generated_cases(module_name: str | None, seed: int) -> Iterator[Case]:
    for module in pkgutil.iter_modules(operator_cases.__path__):
        if module_name in (None, module.name):
            cases = importlib.import_module(f"operator_cases.{module.name}").cases
            for case in cases(np.random.default_rng(seed)):
                yield case.named(f"{module.name}: {case.name}")


def read_arrays(folder: Path, prefix: str) -> list[Array]:
    count = len(list(folder.glob(f"{prefix}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{prefix}_{at}.pb")) for at in range(count)]


def stored_cases(root: Path, pattern: str) -> Iterator[Case]:
    """The cases in ONNX's test layout whose inputs and outputs are all tensors."""
    for path in sorted(root.rglob("model.onnx")):
        if not re.search(pattern, path.parent.name):
            continue
        model = onnx.load(path)
        if not all(value.type.HasField("tensor_type") for value in [*model.graph.input, *model.graph.output]):
            continue
        weights = {weight.name for weight in model.graph.initializer}
        names = [value.name for value in model.graph.input if value.name not in weights]
        for data in sorted(path.parent.glob("test_data_set_*")):
            inputs, outputs = read_arrays(data, "input"), read_arrays(data, "output")
            case = Case(path.parent.name, model, dict(zip(names, inputs, strict=False))).expecting(*outputs)
            is_float = any(output.dtype.name in TOLERANCES for output in outputs)
            yield case.within(*ONNX_TOLERANCE) if is_float else case


def fits_npz(array: Array) -> bool:
    return array.dtype.kind in "biuf" and array.dtype.isbuiltin != 2


def write_case(case: Case, expected: Sequence[Array], is_folded: bool, folder: Path) -> list[str]:
    """Returns the outputs' names. An input that .npz cannot hold is stored, and such an output is cast."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    given = {name: array for name, array in case.inputs.items() if fits_npz(array) and not is_folded}
    for name in case.inputs.keys() - given.keys():
        model.graph.initializer.append(numpy_helper.from_array(case.inputs[name], name))
    for output, array in zip(model.graph.output, expected, strict=False):
        if not fits_npz(array):
            cast = helper.make_node("Cast", [output.name], [f"{output.name}/cast"], to=onnx.TensorProto.FLOAT)
            model.graph.node.append(cast)
            output.CopyFrom(helper.make_empty_tensor_value_info(cast.output[0]))
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **given)
    return [output.name for output in model.graph.output]


def difference(actual: Array, expected: Array, tolerance: tuple[float, float] | None) -> str | None:
    relative, absolute = tolerance or TOLERANCES.get(expected.dtype.name, (0, 0))
    if not fits_npz(expected):
        expected = expected.astype(np.float32)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    is_right = actual == expected
    if expected.dtype.kind == "f" or absolute:
        is_right = np.isclose(
            actual.astype(float), expected.astype(float), relative, absolute, equal_nan=True
        )
    wrong = np.argwhere(~is_right)
    if len(wrong) == 0:
        return None
    at = tuple(wrong[0].tolist())
    return f"has {len(wrong)} of {actual.size} wrong; at {list(at)}, {actual[at]} for {expected[at]}"


def fault(command: Path, case: Case, expected: Sequence[Array], mode: str, folder: Path) -> str | None:
    names = write_case(case, expected, mode == "folded", folder)
    files = [f"{folder}/model.onnx", f"--input={folder}/inputs.npz", f"--output={folder}/outputs.npz"]
    device = ["--device", "sim" if mode == "sim" else "cpu", "--streams", "3"]
    try:
        run = subprocess.run([command, "run", *files, *device], capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return "does not end"
    error = run.stderr.decode().strip()
    if case.refusal is not None and run.returncode == 0:
        return "is not refused"
    if case.refusal is not None and run.returncode == BAD_INPUT and case.refusal in error:
        return None
    if run.returncode != 0:
        return f"status {run.returncode}: {error}"
    with np.load(folder / "outputs.npz") as archive:
        outputs = [archive[name] for name in names]
    if case.check:
        return None if case.check(*outputs) else "fails its check"
    for name, actual, wanted in zip(names, outputs, expected, strict=True):
        if how := difference(actual, np.asarray(wanted), case.tolerance):
            return f"{name} {how}"
    return None


def first_fault(command: Path, case: Case, modes: list[str], folder: Path) -> str | None:
    try:
        expected = [] if case.check or case.refusal is not None else case.expected_outputs()
    except Exception as error:
        return f"has no expected values: {error}"
    for mode in modes:
        if how := fault(command, case, expected, mode, folder):
            return f"{mode}: {how}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path)
    parser.add_argument(
        "filter", nargs="?", default="", help="a regular expression to find in the cases' names"
    )
    parser.add_argument("--module", help="the one module of operator_cases to run")
    parser.add_argument("--folder", type=Path, help="runs the cases under it, in ONNX's test layout, instead")
    parser.add_argument("--modes", default="cpu,sim", help="of cpu, sim and folded (every input as a weight)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    if arguments.folder:
        cases = stored_cases(arguments.folder, arguments.filter)
    else:
        cases = generated_cases(arguments.module, arguments.seed)

    count = failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            if not re.search(arguments.filter, case.name):
                continue
            count += 1
            if how := first_fault(
                arguments.command.resolve(), case, arguments.modes.split(","), Path(folder)
            ):
                failures += 1
                print(f"{case.name}\n    {how}", flush=True)
    print(f"{count - failures} of {count} cases pass")
    sys.exit(1 if failures or count == 0 else 0)


if __name__ == "__main__":
    main()
