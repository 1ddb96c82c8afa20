"""A model's own functions, and sparse weights."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper, parser

from . import OPSET, Array, Case, Iterator, Rng, floats, graph, node


def parsed(name: str, body: str, outputs: str, *functions: str, opset: int = OPSET, **inputs: Any) -> Case:
    """A model in ONNX's text. Each of `functions` is in the domain `own`, and may start with more headers."""
    imports = f'opset_import: ["": {opset}, "own": 1]'
    definitions = [
        f'<domain: "own", {imports}{text if text.startswith(",") else "> " + text}' for text in functions
    ]
    text = f"<ir_version: 10, {imports}> case () => () {{ {body} }} {' '.join(definitions)}"
    model = parser.parse_model(text)
    ports = graph(name, [], inputs, outputs)
    model.graph.input.extend(ports.model.graph.input)
    model.graph.output.extend(ports.model.graph.output)
    return Case(name, model, ports.inputs)


def calls(x: Array) -> Iterator[Case]:
    leaky = "Leaky <slope: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
    yield parsed(
        "an attribute and a default", "y = own.Leaky <slope = 0.5> (x) z = own.Leaky (y)", "y z", leaky, x=x
    )
    bare = "Leaky <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
    yield parsed("an attribute left out", "y = own.Leaky (x)", "y", bare, x=x)
    outer = "Outer <k> (a) => (b) { t = own.Leaky <slope: float = @k> (a) b = Add (t, a) }"
    yield parsed(
        "a reference passed on", "t = own.Outer <k = 3.0> (x) y = own.Outer (t)", "y", outer, leaky, x=x
    ).expecting(np.where(x < 0, x * 4 * 1.25, x * 4))
    fill = "Fill <v> () => (b) { b = Constant <value: tensor = @v> () }"
    yield parsed("a tensor", "c = own.Fill <v = float[1] {7}> () y = Mul (x, c)", "y", fill, x=x)
    clip = "Bound (a, low, high) => (b) { b = Clip (a, low, high) }"
    body = 'h = Constant <value_float = 0.1> () y = own.Bound (x, "", h) z = own.Bound (x, h)'
    yield parsed("inputs left out", body, "y z", clip, x=x)
    both = "Both (a) => (b, c) { b = Neg (a) c = Exp (b) }"
    yield parsed("outputs left out", "y = own.Both (x)", "y", both, x=x).expecting(-x)
    echo = "Echo (a) => (a, b, b) { b = Neg (a) }"
    yield parsed("an input as an output", "u, v, w = own.Echo (x)", "u v w", echo, x=x).expecting(x, -x, -x)
    overloads = [f', overload: "{op}"> F (a) => (b) {{ b = {op} (a) }}' for op in ("Neg", "Exp")]
    yield parsed("overloads", "y = own.F:Neg (x) z = own.F:Exp (x)", "y z", *overloads, x=x)
    clash = "F (y) => (x) { t = Neg (y) x = Exp (t) }"
    yield parsed("names that the caller has", "t = own.F (x) y = own.F (t)", "y", clash, x=x)
    unused = "F (a) => (b) { b = Guess (a) }"
    yield parsed("a function that nothing calls", "y = Neg (x)", "y", unused, x=x).expecting(-x)


def refusals(x: Array) -> Iterator[Case]:
    def refused(message: str, *functions: str) -> Case:
        return parsed(message, "y = own.F0 (x)", "y", *functions, x=x).refused(message)

    def chain(length: int, body: str) -> list[str]:
        links = [f"F{at} (a) => (b) {{ {body.replace('NEXT', f'own.F{at + 1}')} }}" for at in range(length)]
        return [*links, f"F{length} (a) => (b) {{ b = Neg (a) }}"]

    yield refused("calls itself", "F0 (a) => (b) { b = own.G (a) }", "G (a) => (b) { b = own.F0 (a) }")
    yield refused("nested past the limit of 64", *chain(64, "b = NEXT (a)"))
    long = "t" * 10_000
    yield refused("expand past the limit", *chain(60, f"{long} = NEXT (a) b = NEXT ({long})"))
    yield refused("operators: Guess, own.G", "F0 (a) => (b) { t = Guess (a) b = own.G (t) }")
    yield refused('reads "x", which nothing produces', "F0 (a) => (b) { b = Neg (x) }")
    yield refused("the function takes 0", "F0 () => (b) { b = Constant <value_float = 1.0> () }")
    yield refused("defined twice", *["F0 (a) => (b) { b = Neg (a) }"] * 2)
    yield parsed("the longest chain", "y = own.F0 (x)", "y", *chain(63, "b = NEXT (a)"), x=x).expecting(-x)


def sparse(x: Array) -> Iterator[Case]:
    def adding(indices: list[Any], dims: tuple[int, ...] = (2, 3), is_node: bool = False) -> Case:
        values = numpy_helper.from_array(np.arange(1, len(indices) + 1, dtype=np.float32), "w")
        tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), dims)
        nodes = [node("Constant", "", "w", sparse_value=tensor)] * is_node + [node("Add", "x w", "y")]
        case = graph(f"sparse {indices} in {dims}, {is_node=}", nodes, {"x": x}, "y")
        case.model.graph.sparse_initializer.extend([] if is_node else [tensor])
        return case

    yield adding([1, 5])
    yield adding([[0, 2], [1, 0]])
    yield adding([0, 4], is_node=True)
    yield adding([]).expecting(x)
    yield adding([6]).refused("out of range")
    yield adding([[0, 3]]).refused("out of range")
    yield adding([[0, 0, 0]]).refused("do not place")
    yield adding([0], (1 << 15, 1 << 15)).refused("past the limit")


def cases(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3)
    yield from calls(x)
    yield from refusals(x)
    yield from sparse(x)
