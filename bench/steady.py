#!/usr/bin/env python3
"""Train for many steps on rows of ever new lengths, and show whether step time and memory stay flat."""

import argparse
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from race import HERE, Track
from workloads import WORKLOADS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shale", default=str(HERE.parent / "build/shale"))
    parser.add_argument("--steps", type=int, default=2000, help="at least 100")
    arguments = parser.parse_args()
    if arguments.steps < 100:
        parser.error("--steps must be at least 100")
    fifth = arguments.steps // 5
    workload = replace(WORKLOADS["tiny"], steps=arguments.steps, shortest_row=8, tokens=256, precision="auto")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        track = Track(folder, workload.prepare(folder, 2, "cpu"), 2)
        # Only a whole run tells its resident memory, so a short one stands for the start of the long one.
        for steps in (fifth, arguments.steps):
            finished = track.run(
                str(steps), [arguments.shale, "train"], ["model.init=random", f"train.steps={steps}"], {}
            )
            if not finished:
                return 1
            print(f"{steps} steps: at most {finished.peak_rss_bytes / 2**20:.1f} MiB resident")
        records = track.steps(str(arguments.steps))

    for first in range(0, 5 * fifth, fifth):
        part = records[first : first + fifth]
        seconds = statistics.median(step["step_seconds"] for step in part)
        peak = part[-1]["peak_memory_bytes"] / 2**20
        print(f"steps {first + 1} to {first + fifth}: {seconds * 1e3:.1f} ms, at most {peak:.1f} MiB allocated")
    return 0


if __name__ == "__main__":
    sys.exit(main())
