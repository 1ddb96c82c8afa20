"""Functions of each element."""

from . import Case, Iterator, Rng, floats, single


def cases(rng: Rng) -> Iterator[Case]:
    for operator in ["Sin", "Cos", "Tanh"]:
        yield single(operator, floats(rng, 3, 37, low=-4, high=4))
