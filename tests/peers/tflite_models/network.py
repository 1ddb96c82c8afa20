"""A random model under construction. Each tensor holds a sample, by which later scales are chosen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .wheel import random_values, run
from .writer import Operator, Tensor, integers, write

T = TypeVar("T")

NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)


class Network:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.inputs: list[Tensor] = []
        self.operators: list[Operator] = []

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.between(0, len(choices) - 1)]

    def around(self, number: float, octaves: float) -> float:
        """A float32 within so many factors of two."""
        return float(np.float32(number * 2 ** self.rng.uniform(-octaves, octaves)))

    def zero_point(self) -> int:
        return self.pick([-128, 0, self.between(-128, 127), self.between(-30, 30), self.between(-30, 30)])

    def activation(self) -> int:
        return self.pick([NONE, NONE, NONE, RELU, RELU, RELU6, RELU_N1_TO_1])

    def random_tensor(self, shape: Sequence[int], dtype: Any) -> Tensor:
        values = random_values(self.rng, shape, np.dtype(dtype))
        if values.dtype == np.float32:
            return Tensor(values)
        return Tensor(values, [self.around(0.02, 2)], self.zero_point() + 128 * (values.dtype == np.uint8))

    def add_input(self, tensor: Tensor) -> Tensor:
        self.inputs.append(tensor)
        return tensor

    def like(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """An output with the type and the quantisation of `x`."""
        return replace(x, values=np.zeros(shape, x.values.dtype), is_constant=False)

    def spanning(
        self, x: Tensor, shape: Sequence[int], low: float, high: float, activation: int = NONE
    ) -> Tensor:
        """An output of the type of `x`, quantised for about this range. Some saturate, or are coarse."""
        if x.is_float:
            return self.like(x, shape)
        low, high = min(low, 0), max(high, 0)
        if activation != NONE and self.chance(0.6):
            low, high = (
                max(low, -1 if activation == RELU_N1_TO_1 else 0),
                min(high, [0, np.inf, 1, 6][activation]),
            )
        span = max(high - low, x.scales[0])
        scale = self.around(span / 255, self.pick([0.2, 0.2, 0.2, 1, 3]))
        zero_point = round(-128 - 255 * low / span) if self.chance(0.9) else self.between(-100, 100)
        return Tensor(np.zeros(shape, np.int8), [scale], zero_point)

    def apply(self, name: str, inputs: Sequence[Tensor | None], output: Tensor, **options: Any) -> Tensor:
        """Adds an operator, and has the wheel fill in its output's sample."""
        operator = Operator(name, list(inputs), output, options)
        variables = list(dict.fromkeys(tensor for tensor in inputs if tensor and not tensor.is_constant))
        [values] = run(write([operator], variables, [output]), [tensor.values for tensor in variables])
        output.values = values.reshape(output.shape)
        self.operators.append(operator)
        return output

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Converters state the shape as an input, as an option, or as both."""
        if x.shape == list(shape):
            return x
        stated = [-1, *shape[1:]] if shape and self.chance(0.5) else list(shape)
        form = self.between(0, 2)
        options = {"newShape": stated} if form > 0 else {}
        return self.apply(
            "RESHAPE", [x, integers(stated)][: 1 if form == 2 else 2], self.like(x, shape), **options
        )

    def image(self, x: Tensor) -> Tensor:
        """`x` with four dimensions."""
        shape = x.shape
        while len(shape) < 4:
            shape.insert(self.between(0, max(len(shape) - 1, 0)), 1)
        return self.reshape(x, [*shape[:3], int(np.prod(shape[3:]))])

    def to_file(self, outputs: Sequence[Tensor]) -> bytes:
        return write(self.operators, self.inputs, outputs)
