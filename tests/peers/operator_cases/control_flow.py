"""Branches, loops, scans, sequences and optionals."""

import io
import itertools
import warnings
from typing import Any

import numpy as np
import onnx

from . import Array, Case, Iterator, Rng, floats
from .functions import parsed

ZERO, ONE, TWO = (f"{name} = Constant <value_int = {at}> () " for at, name in enumerate(["n0", "n1", "n2"]))
COUNTERS = ZERO + ONE + TWO + "last = Constant <value_int = -1> () "


def branch(outputs: str, condition: str, yes: str, no: str) -> str:
    """Each branch is its outputs and its nodes, as in `(a) { a = Neg (x) }`."""
    return f"{outputs} = If <then_branch = yes () => {yes}, else_branch = no () => {no}> ({condition}) "


def loop(outputs: str, operands: str, carried: str, results: str, nodes: str) -> str:
    """The body takes `i`, `go` and then `carried`. It gives `more` and then `results`."""
    inputs = ", ".join(filter(None, ["int64 i, bool go", carried]))
    stop = "" if "more = Greater" in nodes else "more = Identity (go)"
    body = f"body ({inputs}) => (bool more, {results}) {{ {nodes} {stop} }}"
    return f"{outputs} = Loop <body = {body}> ({operands}) "


def branches(x: Array) -> Iterator[Case]:
    same_names = branch("y", "c", "(t) { t = Neg (x) }", "(t) { t = Exp (x) }")
    inner = branch("t", "d", "(u) { u = Add (x, k) }", "(u) <float[1] w = {5}> { u = Mul (k, w) }")
    nested = branch("y", "c", f"(t) {{ k = Abs (x) {inner} }}", "(t) { k = Neg (x) t = Transpose (k) }")
    copied = "t = Identity (x) u = Relu (t) z = Identity (u) " + branch(
        "y", "c", "(a) { a = Add (t, u) }", "(a) { a = Identity (u) }"
    )
    for c, d in itertools.product([np.True_, np.False_], repeat=2):
        yield parsed(f"nested branches, {c} {d}", nested, "y", x=x, c=c, d=d)
    for c in (np.True_, np.False_):
        yield parsed(f"branches that reuse a name, {c}", same_names, "y", x=x, c=c)
        yield parsed(f"copies that a branch reads, {c}", copied, "y z", x=x, c=c)
        outer = branch("y, z", "c", "(x, x) { }", "(t, x) { t = Neg (x) }")
        yield parsed(f"an outer value as an output, {c}", outer, "y z", x=x, c=c).expecting(x if c else -x, x)
        choose = (
            "Choose <g> (p, x) => (q) { q = If <then_branch: graph = @g, "
            "else_branch = no () => (t) { t = Neg (x) }> (p) }"
        )
        body = "t = Exp (x) y = own.Choose <g = yes () => (u) { u = Add (t, x) }> (c, t)"
        expected = np.exp(x) + x if c else -np.exp(x)
        yield parsed(f"a branch given to a function, {c}", body, "y", choose, x=x, c=c).expecting(expected)

    def deep(depth: int) -> Case:
        nodes = "y = Neg (x)"
        for _ in range(depth):
            nodes = branch("y", "c", f"(y) {{ {nodes} }}", "(y) { y = Abs (x) }")
        return parsed(f"branches {depth} deep", nodes, "y", x=x, c=np.True_)

    yield deep(30).expecting(-x)
    yield deep(31).refused("past the limit of 30")
    hidden = branch("y", "c", "(t) { t = Neg (x) }", "(u) { u = Neg (t) }")
    yield parsed("a sibling's value", hidden, "y", x=x, c=np.True_).refused('"t", which nothing produces')
    cyclic = "t = Neg (y) " + branch("y", "c", "(u) { u = Neg (t) }", "(u) { u = Neg (x) }")
    yield parsed("a cycle through a branch", cyclic, "y", x=x, c=np.True_).refused("cycle")


def loops(x: Array) -> Iterator[Case]:
    halve = "h = Constant <value_float = 0.5> () b = Mul (a, h) s = Add (b, x)"
    small = "m = ReduceL1 <keepdims = 0> (b) more = Greater (m, h)"
    inner = loop("b", 'i, "", a', "a", "d", "d = Add (a, x)").replace("more", "again")
    even = TWO + ZERO + "r = Mod (i, n2) e = Equal (r, n0) "
    bodies = {
        "a counted loop": loop("y, z", 'n, "", x', "a", "b, float[2, 3] s", halve),
        "a loop with a stop": loop("y, z", "n, c, x", "a", "b, float[2, 3] s", f"{halve} {small}"),
        "a loop that shadows": loop("y, z", 'n, "", x, x', "x, a", "b, d", "b = Add (x, x) d = Sub (a, x)"),
        "a loop that swaps": "t = Exp (x) "
        + loop("y, z", 'n, "", x, t', "a, b", "p, q", "p = Identity (b) q = Identity (a)"),
        "a loop that grows": loop("y", 'n, "", x', "a", "b", "b = Concat <axis = 0> (a, x)")
        + "z = Shape (y)",
        "nested loops": loop("y, z", 'n, "", x', "a", "b, float[2, 3] s", f"{inner} s = Neg (b)"),
        "a branch in a loop": loop(
            "y",
            'n, "", x',
            "a",
            "b",
            even + branch("b", "e", "(t) { t = Add (a, x) }", "(t) { t = Tanh (a) }"),
        )
        + "z = Neg (y)",
    }
    for (name, body), n in itertools.product(bodies.items(), [0, 1, 5]):
        yield parsed(f"{name}, {n} times", body, "y z", x=x, n=np.int64(n), c=np.True_)
    repeat = "Repeat (n, a) => (y) {" + loop("y", 'n, "", a', "a", "b", "b = Add (a, a)") + "}"
    calls = "t = own.Repeat (n, x) " + loop("y", 'n, "", t', "a", "b", "b = own.Repeat (i, a)")
    yield parsed("loops in and around a function", calls, "y", repeat, x=x, n=np.int64(3)).expecting(x * 64)


def scans(rng: Rng) -> Iterator[Case]:
    def scan(attributes: str, operands: str = "s, p, q", opset: int = 22, **inputs: Any) -> Case:
        body = "body (a, u, v) => (b, c, d) { t = Mul (u, v) b = Add (a, t) c = Sub (b, u) d = Neg (v) }"
        nodes = f"y, z, w = Scan <num_scan_inputs = 2, body = {body}{attributes}> ({operands})"
        return parsed(f"Scan-{opset}{attributes} of {operands}", nodes, "y z w", opset=opset, **inputs)

    s, p, q = floats(rng, 2, 3), floats(rng, 4, 2, 3), floats(rng, 2, 3, 4)
    for opset in (9, 11, 22):
        yield scan("", opset=opset, s=s, p=p, q=-p)
    yield scan(", scan_input_axes = [0, -1], scan_output_axes = [1, -1]", s=s, p=p, q=q)
    yield scan(", scan_input_directions = [1, 0], scan_output_directions = [0, 1]", s=s, p=p, q=-p)
    yield scan(
        (
            ", scan_input_axes = [0, 2], scan_input_directions = [0, 1], "
            "scan_output_axes = [2, 0], scan_output_directions = [1, 1]"
        ),
        s=s,
        p=p,
        q=q,
    )
    yield scan("", s=s, p=p, q=p[:3]).refused("differ in length")
    yield scan(", scan_input_axes = [0]", s=s, p=p, q=p).refused("1 entries, for 2")
    yield scan(", scan_input_directions = [0, 2]", s=s, p=p, q=p).refused("neither 0 nor 1")
    batch = {"s": floats(rng, 3, 2), "p": floats(rng, 3, 4, 2), "q": floats(rng, 3, 4, 2)}
    for directions in ("", ", directions = [1, 0]"):
        yield scan(directions, '"", s, p, q', 8, **batch)
        yield scan(directions, "n, s, p, q", 8, n=np.array([4, 1, 3]), **batch)
    row = (
        "b, r = Scan <num_scan_inputs = 1, "
        "body = inner (c, v) => (d, e) { d = Add (c, v) e = Mul (d, v) }> (a, u)"
    )
    nested = f"y, z = Scan <num_scan_inputs = 1, body = outer (a, u) => (b, r) {{ {row} }}> (s, p)"
    yield parsed("nested scans", nested, "y z", s=s[0], p=p)


def sequences(x: Array) -> Iterator[Case]:
    made = COUNTERS + "a = Neg (x) b = Exp (x) s = SequenceConstruct (x, a) "
    edited = made + "t = SequenceInsert (s, b, last) u = SequenceErase (t, n0) v = SequenceInsert (u, x) "
    mapped = (
        "t, u = SequenceMap <body = body (p, q, r) => (float[?, ?] c, int64[?] d) { e = Add (p, q) "
        "c = Mul (e, r) d = Shape (p) }> (s, b, s) "
    )
    bodies = {
        "a known position": edited + "y = SequenceAt (v, last) z = SequenceAt (v, n0)",
        "a position from data": edited
        + "w = SequenceErase (v, n) y = SequenceAt (w, n) z = SequenceLength (w)",
        "joined": edited
        + "y = ConcatFromSequence <axis = -1> (v) z = ConcatFromSequence <axis = -1, new_axis = 1> (v)",
        "a known length": edited + "z = SequenceLength (u) y = SequenceAt (v, z)",
        "chunks": COUNTERS
        + "s = SplitToSequence <axis = 1> (x, n2) y = SequenceAt (s, last) z = SequenceLength (s)",
        "listed parts": COUNTERS
        + (
            "l = Constant <value_ints = [1, 2]> () s = SplitToSequence <axis = -1, "
            "keepdims = 0> (x, l) y = SequenceAt (s, n1) z = SequenceAt (s, n)"
        ),
        "slices": COUNTERS
        + "s = SplitToSequence <axis = 1> (x) y = SequenceAt (s, n) z = SequenceAt (s, last)",
        "unbound": (
            "s = SplitToSequence <keepdims = 0> (x) y = SequenceAt (s, n) "
            "z = ConcatFromSequence <axis = 1, new_axis = 1> (s)"
        ),
        "unbound as PyTorch does": COUNTERS
        + (
            "s = SplitToSequence <keepdims = 0> (x, n1) "
            "y = SequenceAt (s, n) z = ConcatFromSequence <axis = 0> (s)"
        ),
        "unbound by a length from data": COUNTERS
        + "s = SplitToSequence <keepdims = 0> (x, n) y = SequenceAt (s, n0) z = SequenceAt (s, n)",
        "mapped": made + mapped + "y = ConcatFromSequence <axis = 0> (t) z = SequenceAt (u, n)",
        "read in a branch": made
        + "c = Equal (n, n1) z = Neg (b) "
        + branch("y", "c", "(t) { t = SequenceAt (s, n1) }", "(t) { t = SequenceAt (s, n2) }"),
        "made by a branch": made
        + "c = Equal (n, n1) "
        + branch("t", "c", "(u) { u = SequenceInsert (s, b) }", "(u) { u = SequenceErase (s) }")
        + "y = SequenceAt (t, last) z = SequenceLength (t)",
        "an optional": (
            "o = Optional (x) y = OptionalGetElement (o) "
            "e = Optional <type: type_proto = float[2]> () z = OptionalHasElement (e)"
        ),
        "an optional sequence": made
        + "o = Optional (s) t = OptionalGetElement (o) y = SequenceAt (t, n1) z = OptionalHasElement (o)",
        "a tensor as an optional": "y = OptionalGetElement (x) z = OptionalHasElement (x)",
    }
    append = "b = Add (a, x) q = SequenceInsert (p, b) r = Neg (b)"
    filled = "s = SequenceEmpty () k = Add (n, n) " + loop(
        "t, w, v", 'k, "", s, x', "p, a", "q, b, r", append
    )
    bodies["stacked after a loop"] = (
        filled + "y = ConcatFromSequence <axis = 1, new_axis = 1> (t) z = Add (w, v)"
    )
    bodies["joined after a loop"] = filled + "y = ConcatFromSequence <axis = 1> (t) z = Add (w, v)"
    bodies["stacked and counted"] = (
        filled + "y = ConcatFromSequence <axis = 0, new_axis = 1> (t) z = SequenceLength (t)"
    )
    for name, body in bodies.items():
        yield parsed(f"sequence: {name}", body, "y z", x=x, n=np.int64(1))
    yield parsed("a position past the end", made + "y = SequenceAt (s, n2)", "y", x=x).refused("out of range")
    parts = COUNTERS + "s = SplitToSequence <axis = 1> (x, n2) y = SequenceAt (s, n2)"
    yield parsed("a part past the end", parts, "y", x=x).refused("out of range")


SCRIPTS = """
def branching(x, n):
    if x.sum() > 0:
        x = x * 2
    elif bool(n > 2):
        x = x[:1]
    return x + 1

def counted(x, n):
    for i in range(int(n)):
        x = torch.tanh(x) + i
    return x

def until(x, n):
    while bool(x.abs().sum() < 100):
        x = x * 3
    return x

def stacked(x, n):
    rows = []
    h = torch.zeros(3)
    for i in range(x.size(0)):
        h = torch.tanh(h + x[i])
        rows.append(h)
    return torch.stack(rows, 1)

def filtered(x, n):
    rows = [x]
    for i in range(int(n)):
        if i % 2 == 0:
            rows.append(x * i)
    return torch.cat(rows)

def chunks(x, n):
    parts = x.split(2, 1)
    return parts[0].sum() + parts[-1]

def unbound(x, n):
    total = x[:, 0]
    for column in x.unbind(1):
        total = total * 2 + column
    return total

def assigned(x, n):
    y = torch.zeros_like(x)
    for i in range(x.size(1)):
        y[:, i] = x[:, i] * i
    return y
"""


def scripts(x: Array) -> Iterator[Case]:
    """What PyTorch exports for scripted functions."""
    import torch

    for function in torch.jit.CompilationUnit(SCRIPTS).get_functions():
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            names = {"input_names": ["x", "n"], "dynamic_axes": {"x": {0: "rows", 1: "columns"}}}
            torch.onnx.export(function, (torch.from_numpy(x), torch.tensor(3)), file, dynamo=False, **names)  # type: ignore[arg-type]
        model = onnx.load_from_string(file.getvalue())
        for sign in (1, -1):
            given: dict[str, Array] = {"x": sign * x, "n": np.array(3)}
            yield Case(
                f"script {function.name}, {sign}",
                model,
                {port.name: given[port.name] for port in model.graph.input},
            )


def cases(rng: Rng) -> Iterator[Case]:
    x = floats(rng, 2, 3)
    yield from branches(x)
    yield from loops(x)
    yield from scans(rng)
    yield from sequences(x)
    yield from scripts(x)
