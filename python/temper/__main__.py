"""`python -m temper train-robust ...` and `eval-robust`: the programs, with Python's components."""

import sys

from temper import _engine
from temper._components import searching_beside


def main(words: list[str]) -> int:
    if not words or words[0] not in ("train-robust", "eval-robust"):
        print("usage: python -m temper {train-robust,eval-robust} ARGS...", file=sys.stderr)
        return 2
    with searching_beside([word for word in words if word.endswith(".toml")]):
        return _engine.run_as_program(words, [sys.executable, "-m", "temper", *words])


def train_robust() -> int:
    return main(["train-robust", *sys.argv[1:]])


def eval_robust() -> int:
    return main(["eval-robust", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
