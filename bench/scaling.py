"""Time TRADES steps on one and on several single-thread ranks, in Temper and in PyTorch's DDP."""

import argparse

from contest import Contestant, Task, compete_on_random_inputs, machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="wrn-16-2")
    parser.add_argument("--batch", type=int, default=32, help="on each rank")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    pairs = [
        (Contestant(peer), Contestant(peer, ranks=args.ranks)) for peer in ("pytorch", "temper")
    ]

    contestants = [contestant for pair in pairs for contestant in pair]
    compete_on_random_inputs(contestants, Task("trades", args.arch, args.batch), 1, args.rounds)

    print(f"trades, {args.arch}, {args.batch} images on each rank; {machine('cpu', 1)}\n")
    print(f"| | seconds, 1 rank | seconds, {args.ranks} ranks | efficiency | images/s |")
    print("|---|---|---|---|---|")
    for one, many in pairs:
        print(
            f"| {one.peer} | {one.timing} | {many.timing} | {one.typical / many.typical:.0%} "
            f"| {args.ranks * args.batch / many.typical:.1f} |"
        )


if __name__ == "__main__":
    main()
