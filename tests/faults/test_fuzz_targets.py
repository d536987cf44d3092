"""The soak's fuzz targets, on mutations of their seeds. This needs no atheris."""

import random

import pytest

from tests.soak.fuzz_targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_holds_up_under_mutated_input(name):
    check, seeds = TARGETS[name]
    dice = random.Random(name)
    for seed in seeds:
        check(seed)
    for seed in dice.choices(seeds, k=3000):
        data = bytearray(seed)
        for _ in range(dice.randint(1, 3)):
            start = dice.randrange(len(data) + 1)
            data[start : start + dice.randint(0, 2)] = dice.randbytes(dice.randint(0, 2))
        check(bytes(data))
