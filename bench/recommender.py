#!/usr/bin/env python3
"""Time the recommender example beside TorchRec's DLRM of the same sizes, on the same rows and CPU ranks."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from race import HERE, LOCAL_RUN, PEER_ALLOCATOR


def measure(name: str, command: list[str], ranks: int, folder: Path, env: dict[str, str]) -> float:
    threads = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // ranks))}
    mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks)]
    output = subprocess.check_output(
        [*mpirun, *command], cwd=folder, env=LOCAL_RUN | threads | env | dict(os.environ), text=True
    )
    reports = re.findall(r"loss ([0-9.]+), ([0-9]+) samples/s", output)
    # The first steps build plans and allocate.
    speed = statistics.median(float(speed) for _, speed in reports[1:])
    print(f"  {name:13} {speed:9,.0f} samples/s  loss {reports[0][0]} to {reports[-1][0]}", flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=Path, help="the folder in which the examples were built")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=80, help="at least 40")
    parser.add_argument("--batch", type=int, default=2048, help="rows a step, over all ranks")
    parser.add_argument("--table-rows", type=int, default=200_000)
    parser.add_argument("--width", type=int, default=32)
    arguments = parser.parse_args()
    if arguments.steps < 40:
        parser.error("--steps must be at least 40")
    examples = arguments.examples.resolve()
    sizes = ["clicks.tsv", *map(str, (arguments.steps, arguments.batch, arguments.table_rows, arguments.width))]
    for ids in ("uniform", "skewed"):
        print(f"{ids} ids", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            with (folder / "clicks.tsv").open("w") as clicks:
                subprocess.run(
                    [examples / "make_clicks", str(arguments.steps * arguments.batch), ids], stdout=clicks, check=True
                )
            peer = [sys.executable, str(HERE / "recommender_peer.py")]
            # Shale's dense layers compute in bf16 where the processor has it, so the peer gets the better of the two.
            theirs = max(
                measure(f"TorchRec {precision}", [*peer, precision, *sizes], arguments.ranks, folder, PEER_ALLOCATOR)
                for precision in ("fp32", "bf16")
            )
            ours = measure("Shale", [str(examples / "recommender"), *sizes], arguments.ranks, folder, {})
        print(f"  Result: {ours / theirs:.2f}x", flush=True)


if __name__ == "__main__":
    main()
