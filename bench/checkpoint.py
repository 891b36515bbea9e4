#!/usr/bin/env python3
"""Time Shale's saves and restarts beside those of PyTorch FSDP2 with async_save, on CPU ranks.

Every figure comes from the two trainers' metrics.jsonl, by the same arithmetic. Exits with 1 when a run fails, or when
the trainers disagree on the loss after a restart.
"""

import argparse
import itertools
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from race import HERE, LOSS_TOLERANCE, PEER_ALLOCATOR, Track
from workloads import WORKLOADS, Json

Figures = dict[str, list[float]]


def save_costs(steps: list[Json], every: int) -> Figures:
    """Compare the steps that follow each save with the last third of those between saves, when no save is running."""
    laps = [0.0, *(step["time"] - before["time"] for before, step in itertools.pairwise(steps))]
    # Outside the steps, and for Shale also in them.
    pauses = [
        lap - step["step_seconds"] + step.get("save_wait_seconds", 0) for lap, step in zip(laps, steps, strict=True)
    ]
    calm = [index for index in range(len(steps)) if index % every >= every - every // 3]
    usual_lap, usual_pause = (statistics.median(times[index] for index in calm) for times in (laps, pauses))
    after_saves = range(every, len(steps), every)
    return {
        "a step without a save": [laps[index] for index in calm],
        "save: pause": [sum(pauses[at : at + every]) - every * usual_pause for at in after_saves],
        "save: all extra wall time": [sum(laps[at : at + every]) - every * usual_lap for at in after_saves],
    }


def measure(
    track: Track, name: str, command: list[str], env: dict[str, str], arguments: argparse.Namespace
) -> tuple[Figures, float]:
    """Return the figures, and the loss of the first step after a restart."""

    def run(steps: int) -> list[Json]:
        track.config["train"]["steps"], track.config["checkpoint"] = steps, {"every": arguments.every}
        finished = track.run(name, command, [], env)
        if not finished:
            sys.exit(1)
        print(f"{name} reached step {steps} in {finished.seconds:.1f} s", flush=True)
        return track.steps(name)

    saved = (arguments.saves + 1) * arguments.every
    figures = save_costs(run(saved), arguments.every)
    for restart in range(1, arguments.restarts + 1):
        (track.folder / name / "rendezvous").unlink(missing_ok=True)
        launched = time.time()
        first = next(step for step in run(saved + restart) if step["time"] > launched)
        ended = first["time"] - launched
        figures.setdefault("restart: first step begins", []).append(ended - first["step_seconds"])
        figures.setdefault("restart: first step ends", []).append(ended)
    return figures, first["loss"]


def spread(times: list[float]) -> str:
    return f"{statistics.median(times):6.3f} ({min(times):.3f} to {max(times):.3f})"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="135m", choices=["tiny", "135m", "0.6b"])
    parser.add_argument("--shale", default=str(HERE.parent / "build/shale"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=1024, help="in the one row of each rank and step")
    parser.add_argument("--every", type=int, default=3, help="steps between saves; a save must end in 2/3 of them")
    parser.add_argument("--saves", type=int, default=3)
    parser.add_argument("--restarts", type=int, default=3)
    arguments = parser.parse_args()
    for name, least in {"ranks": 1, "tokens": 2, "every": 3, "saves": 1, "restarts": 1}.items():
        if getattr(arguments, name) < least:
            parser.error(f"--{name} must be at least {least}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped"))  # So that gigabytes of checkpoints are removed.
    steps = (arguments.saves + 1) * arguments.every + arguments.restarts
    workload = replace(WORKLOADS[arguments.workload], seq_len=arguments.tokens, tokens=arguments.tokens, steps=steps)
    with tempfile.TemporaryDirectory() as folder:
        track = Track(Path(folder), workload.prepare(Path(folder), arguments.ranks, "cpu"), arguments.ranks)
        peer = [sys.executable, str(HERE / "checkpoint_peer.py")]
        theirs, their_loss = measure(track, "pytorch", peer, PEER_ALLOCATOR, arguments)
        ours, our_loss = measure(track, "shale", [arguments.shale, "train"], {}, arguments)

    print(f"{'Seconds: median (range)':38}{'Shale':28}{'PyTorch':28}Ratio")
    for figure, times in ours.items():
        ratio = statistics.median(times) / statistics.median(theirs[figure])
        print(f"{figure:38}{spread(times):28}{spread(theirs[figure]):28}{ratio:.2f}")
    print(f"Loss after a restart: {our_loss:.4f} against {their_loss:.4f}")
    return 0 if abs(our_loss - their_loss) <= LOSS_TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
