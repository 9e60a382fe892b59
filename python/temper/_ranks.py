"""How the ranks of a launcher share an evaluation."""

import fcntl
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

SECONDS_TO_WAIT = 20


def rank_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def all_have_come(work: Any) -> bool:
    """Whether every rank of torchrun has come with the same work. All that have come agree."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return False
    store = torch.distributed.PrefixStore(
        f"temper/evaluate/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}",
        torch.distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])),
    )
    digest = hashlib.sha256(repr(work).encode()).hexdigest()
    earlier = store.compare_set(digest, "", "0").decode()
    meeting, own = f"{digest}/{earlier}", f"waiting/{os.environ['RANK']}"
    store.set(own, meeting)
    if store.add(f"{meeting}/count", 1) == rank_count():
        store.compare_set(meeting, "", "together")
    deadline = time.monotonic() + SECONDS_TO_WAIT
    while not store.check([meeting]):
        keys = [f"waiting/{rank}" for rank in range(rank_count())]
        others = {store.get(key).decode() for key in keys if store.check([key])} - {meeting, "no"}
        undecided = [other for other in others if not store.check([other])]
        if undecided or time.monotonic() > deadline:
            for each in (meeting, *undecided):
                store.compare_set(each, "", "alone")
        time.sleep(0.02)
    store.compare_set(digest, earlier, str(int(earlier) + 1))
    store.set(own, "no")
    if store.get(meeting) == b"together":
        return True
    print(
        "note: evaluating alone, since not all ranks have called with the same model and data; "
        "shard=False does so without waiting",
        file=sys.stderr,
    )
    return False


@contextmanager
def rank_after_rank(keywords: dict[str, Any]) -> Iterator[None]:
    """Of ranks that work alone and name one folder, the first evaluates and the others read."""
    if rank_count() == 1 or not keywords.get("output"):
        yield
        return
    folder = Path(keywords["output"]).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".turn", "w", encoding="utf-8") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if "overwrite" not in keywords:
            keywords["resume"] = True
        yield
