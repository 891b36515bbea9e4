#!/usr/bin/env python3
"""Find how much of a slow link's time is hidden behind arithmetic. Run it under scripts/with-two-hosts."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from race import HERE, Track
from workloads import WORKLOADS


@dataclass(frozen=True)
class Run:
    step_seconds: float
    wait_seconds: float  # Of a step.
    bytes_sent: int


def bytes_on_cable() -> int:
    link = json.loads(subprocess.check_output(["ip", "-json", "-stats", "link", "show", "cable"]))[0]
    return int(link["stats64"]["tx"]["bytes"])


def train(track: Track, shale: str, name: str, steps: int) -> Run:
    before = bytes_on_cable()
    finished = track.run(
        name, [shale, "train"], ["model.init=random", "train.profile=true", f"train.steps={steps}"], {}
    )
    if not finished:
        sys.exit(1)
    waits = re.findall(r"all waits +[0-9]+ +([0-9.]+)", finished.output)[0]
    seconds = statistics.mean(step["step_seconds"] for step in track.steps(name)[1:])
    return Run(seconds, float(waits) / 1e3 / (steps - 1), bytes_on_cable() - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="135m", choices=WORKLOADS)
    parser.add_argument("--shale", default=str(HERE.parent / "build/shale"))
    parser.add_argument("--steps", type=int, default=5, help="at least 3")
    parser.add_argument("--share", type=float, default=0.5, help="the link's time, as a share of a step on a free link")
    arguments = parser.parse_args()
    if "TWO_HOSTS_FOLDER" not in os.environ:
        parser.error("run it as: scripts/with-two-hosts python3 bench/overlap.py")
    if arguments.steps < 3:
        parser.error("--steps must be at least 3")
    shale, steps = arguments.shale, arguments.steps

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        track = Track(folder, replace(WORKLOADS[arguments.workload], steps=steps).prepare(folder, 2, "cpu"), 2)
        short, free = train(track, shale, "short", 2), train(track, shale, "free", steps)
        planned = track.plan("free", shale, [])["step_bytes_sent"]
        sent = (free.bytes_sent - short.bytes_sent) / (steps - 2)
        print(f"A step sends {sent:,.0f} bytes with their headers: {sent / planned:.4f} of the plan's {planned:,}")

        wire = arguments.share * free.step_seconds
        limit = f"tc qdisc add dev cable root tbf rate {round(8 * planned / wire)}bit burst 256kb latency 100ms"
        subprocess.run(limit.split(), check=True)
        subprocess.run(["on-host-b", limit], check=True)
        slow = train(track, shale, "slow", steps)

    print(f"Free link: a step takes {free.step_seconds:.2f} s, and waits for {free.wait_seconds:.2f}")
    print(
        f"Link busy for {wire:.2f} s a step: it takes {slow.step_seconds:.2f} s, and waits for {slow.wait_seconds:.2f}"
    )
    by_steps = 1 - (slow.step_seconds - free.step_seconds) / wire
    print(f"Hidden: {1 - slow.wait_seconds / wire:.0%} by the waits, {by_steps:.0%} by the steps' times")


if __name__ == "__main__":
    main()
