"""The oracle's quick run."""

from dataclasses import replace

import oracle
import pytest
from oracle_cases import Case


@pytest.mark.parametrize("first", range(0, 160, 20))
def test_drawn_cases_give_the_figures_of_plain_pytorch(first):
    for seed in range(first, first + 20):
        case = Case.drawn(seed)
        # A program takes seconds to start.
        if case.door == "program" and seed % 4:
            case = replace(case, door="evaluate")
        assert not oracle.complaint(case)
