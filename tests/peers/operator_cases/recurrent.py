"""LSTM, GRU and RNN."""

from typing import Any

import numpy as np

from . import Array, Case, Iterator, Rng, constant, floats, integers, single

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
ACTIVATIONS = {"LSTM": 3, "GRU": 2, "RNN": 1}
# With how many of alpha and beta each takes.
FUNCTIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1}
FUNCTIONS |= {"ThresholdedRelu": 1, "Elu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


def operands(rng: Rng, operator: str, directions: int, steps: int, batch: int, hidden: int) -> list[Array]:
    width, scale = GATES[operator] * hidden, np.float32(hidden**-0.5)
    every = [
        floats(rng, steps, batch, 5),
        floats(rng, directions, width, 5),
        floats(rng, directions, width, hidden) * scale,
        floats(rng, directions, 2 * width),
        integers(rng, batch, low=0, high=steps, dtype=np.int32),
        floats(rng, directions, batch, hidden),
        floats(rng, directions, batch, hidden),
        floats(rng, directions, 3 * hidden),
    ]
    return every if operator == "LSTM" else every[:6]


def layer(operator: str, given: list[Any], **attributes: Any) -> Case:
    attributes = {"outputs": 3 if operator == "LSTM" else 2} | attributes
    return single(operator, *given, **attributes).within(1e-4, 1e-5)


def random_layer(rng: Rng, operator: str) -> Case:
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    steps, batch, hidden = (
        int(rng.choice(sizes)) for sizes in ([1, 2, 7], [1, 2, 3, 5, 13], [1, 7, 16, 41, 72])
    )
    every = operands(rng, operator, 1 + (direction == "bidirectional"), steps, batch, hidden)
    given: list[Any] = [every[0]] + [constant(each) if rng.random() < 0.5 else each for each in every[1:]]
    given[3:] = [each if rng.random() < 0.6 else None for each in given[3:]]
    option = {"LSTM": "input_forget", "GRU": "linear_before_reset"}.get(operator)
    attributes: dict[str, Any] = {option: int(rng.integers(2))} if option else {}
    clip = 0.6 if rng.random() < 0.3 else None
    return layer(operator, given, direction=direction, hidden_size=hidden, clip=clip, **attributes)


def with_activations(rng: Rng, operator: str, names: list[str]) -> Case:
    # onnxruntime's RNN takes an alpha and a beta for each direction, whatever its activation.
    alphas = [0.3 + at / 8 for at, name in enumerate(names) if FUNCTIONS[name] > 0 or operator == "RNN"]
    betas = [0.7 - at / 8 for at, name in enumerate(names) if FUNCTIONS[name] > 1 or operator == "RNN"]
    return layer(
        operator,
        operands(rng, operator, 2, 3, 2, 9),
        direction="bidirectional",
        hidden_size=9,
        activations=names,
        activation_alpha=alphas or None,
        activation_beta=betas or None,
    )


def batch_first(rng: Rng, operator: str) -> Case:
    given = operands(rng, operator, 2, 4, 3, 6)
    y, *states = layer(operator, given, direction="bidirectional", hidden_size=6).expected_outputs()
    swapped = [each.swapaxes(0, 1).copy() if at in (0, 5, 6) else each for at, each in enumerate(given)]
    case = layer(operator, swapped, direction="bidirectional", hidden_size=6, layout=1)
    return case.expecting(y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states))


def cases(rng: Rng) -> Iterator[Case]:
    for operator, each in ACTIVATIONS.items():
        for _ in range(20):
            yield random_layer(rng, operator)
        for name in FUNCTIONS:
            others = [str(other) for other in rng.choice(list(FUNCTIONS), 2 * each - 1)]
            yield with_activations(rng, operator, [name, *others] if each > 1 else [name, name])
        yield batch_first(rng, operator)

        given = operands(rng, operator, 1, 4, 3, 6)
        plain = layer(operator, given, hidden_size=6)
        yield layer(operator, given, hidden_size=6, outputs="_ h")
        yield layer(operator, given).like(plain)
        yield layer(operator, given, hidden_size=6, output_sequence=1, opset=6).like(plain)
        doubles = [each if at == 4 else each.astype(np.float64) for at, each in enumerate(given)]
        expected = [output.astype(np.float64) for output in plain.expected_outputs()]
        yield layer(operator, doubles, hidden_size=6).expecting(*expected)
        yield layer(operator, operands(rng, operator, 1, 3, 0, 6), outputs=1).expecting(
            floats(rng, 3, 1, 0, 6)
        )
        no_steps = layer(operator, operands(rng, operator, 1, 0, 2, 6), outputs=2)
        yield no_steps.expecting(floats(rng, 0, 1, 2, 6), np.zeros((1, 2, 6), np.float32))

        for length in (-1, 5):
            yield layer(operator, [*given[:4], np.array([1, length, 2], np.int32)]).refused(
                f"length is {length}"
            )
        yield layer(operator, [*given[:4], np.array([1], np.int32)]).refused("sequence lengths are")
        yield layer(operator, given, hidden_size=5).refused("W is")
        yield layer(operator, given, direction="bidirectional").refused("W is")
        yield layer(operator, given, activations=["Affine"] * each).refused("default alpha")
        yield layer(operator, given, activations=["Swish"] * each).refused("Swish")
        yield layer(operator, given, activations=["Tanh"] * 5).refused("5 activations")
