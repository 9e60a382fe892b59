"""The steps of bench/gpu run, in the order in which they are worth a card's time."""

from dataclasses import dataclass, field

LEVELS = ["plain", "kernels", "graphs", "cudnn", "hopper"]
WORKS = ["pgd", "pgd-at", "trades"]
SHARDS = 32
CIFAR = "lossless CIFAR-10"


@dataclass
class Step:
    """`function` is "module.name", and yields each figure's name, value and least wanted value."""

    name: str
    seconds: float
    function: str
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Part:
    purpose: str
    steps: list[Step]
    at_once: int = 1
    dataset: str = ""


def at_level(level: str) -> dict[str, str]:
    return {"TEMPER_GPU_LEVEL": level, "OMP_NUM_THREADS": "2"}


def races(peer: str, seconds: int, cases: list[tuple[str, str]]) -> list[Step]:
    return [
        Step(f"{peer}-{arch}-{work}", seconds, f"gpu_speed.beside_{peer}", [work, arch])
        for work, arch in cases
    ]


SMALL = [(work, "preact-resnet-18") for work in WORKS]
LARGE = [(work, "wrn-34-10") for work in WORKS]

PARTS = {
    "ladder": Part(
        "the quick start at each level and precision, AutoAttack against the CPU, and Python",
        [
            *(
                Step(
                    f"ladder-{level}-{precision}",
                    180,
                    "gpu_checks.quick_start",
                    [precision],
                    at_level(level),
                )
                for level in LEVELS
                for precision in ("fp32", "bf16", "fp16")
            ),
            Step("ladder-autoattack", 300, "gpu_checks.autoattack_as_on_cpu"),
            Step("ladder-python", 200, "gpu_checks.python_tests"),
        ],
        at_once=8,
    ),
    "suite": Part(
        "the C++ tests, and the kernels' under compute-sanitizer",
        [
            Step("suite-sanitizer", 400, "gpu_checks.sanitized", ["[kernels]"]),
            Step("suite-hopper", 400, "gpu_checks.sanitized", ["[hopper]"], at_level("hopper")),
            *(
                Step(f"suite-{shard:02}", 300, "gpu_checks.tests", [str(shard), str(SHARDS)])
                for shard in reversed(range(SHARDS))
            ),
        ],
        at_once=16,
    ),
    "memory": Part(
        "--check-device, and two epochs of a step that takes 60% of the memory",
        [
            Step("memory-check-device", 330, "gpu_checks.check_device"),
            Step("memory-large-step", 240, "gpu_checks.large_step"),
        ],
    ),
    "speed": Part(
        "speed and memory beside torchattacks and a plain loop, at the defaults first",
        [*races("defaults", 60, SMALL), *races("shipped", 120, SMALL)],
    ),
    "python": Part(
        "temper.fast, a Python objective, batch statistics, a Defense and a certificate's draws",
        [
            Step("python-methods", 240, "gpu_speed.own_methods"),
            Step("python-smoothing", 120, "gpu_speed.smoothing_draws"),
        ],
    ),
    "autoattack": Part(
        "standard AutoAttack on 1,000 images beside pyautoattack, in each precision",
        [
            Step(
                "autoattack-small", 570, "gpu_recipes.autoattack_rows", ["preact-resnet-18", "1000"]
            )
        ],
        dataset=CIFAR,
    ),
    "mnist": Part(
        "the published results on MNIST, at full length",
        [
            Step(name, 570, "gpu_recipes.reproduced_rows", [name])
            for name in ("consistency-mnist", "smoothing-mnist", "fast-fgsm-mnist", "wong-mnist")
        ],
        at_once=4,
        dataset="MNIST and Wong's fgsm.pth",
    ),
    "expert": Part("speed beside the compiled expert", races("expert", 190, SMALL)),
    "large": Part(
        "speed on WRN-34-10 and ResNet-50, and how much of an epoch the GPU is busy",
        [
            *races("shipped", 120, LARGE),
            *races("defaults", 90, [("pgd", "torchvision-resnet-50")]),
            Step("large-epoch", 120, "gpu_speed.busy_share"),
        ],
    ),
    "recipes": Part(
        "fast-fgsm.toml for 15 and 30 epochs, and sprint.toml",
        [
            Step("reproduce-fast-fgsm", 285, "gpu_recipes.reproduced_rows", ["fast-fgsm"]),
            *(
                Step(f"recipe-{name}", 285, "gpu_recipes.recipe_rows", [name])
                for name in ("fast-fgsm", "sprint")
            ),
        ],
        dataset=CIFAR,
    ),
    "norms": Part(
        "L1 AutoAttack, MM3, RayS and the minimum-norm attacks, beside their peers",
        [Step("norms", 570, "gpu_recipes.other_norm_rows")],
        dataset=CIFAR,
    ),
}
