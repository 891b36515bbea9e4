"""Writes tables_reference.json: a few steps of unsharded PyTorch embeddings, which tables_test.cpp repeats on ranks.

Usage: python tests/parallel/make_tables_reference.py
"""

import json
import random
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import nn

# Rows and width. The second has fewer rows than the test has ranks, and the third fewer columns.
TABLES = [(23, 8), (2, 5), (9, 2), (7, 3)]
FROZEN = 3
# The table, the pooling, and whether it has weights.
FEATURES = [(0, "none", False), (0, "mean", False), (1, "sum", True), (2, "mean", False), (0, "sum", False)]
FEATURES += [(FROZEN, "sum", False)]
PASSES = [3, 1, 2]
EXAMPLES = 5
RATE, EPS, CLIP = 0.25, 1e-3, 36.0

Record = dict[str, Any]


def draw_feature(table: int, pooling: str, weighted: bool) -> Record:
    lengths = [random.choice([0, 1, 1, 2, 4]) for _ in range(EXAMPLES)]
    # Low ids repeat often, and some high ones never come.
    ids = [int(TABLES[table][0] * random.random() ** 2) for _ in range(sum(lengths))]
    weights = [round(random.uniform(-1, 2), 2) for _ in ids] if weighted else []
    return {"table": table, "pooling": pooling, "ids": ids, "offsets": [0, *accumulate(lengths)], "weights": weights}


def loss_of(weight: torch.Tensor, feature: Record) -> torch.Tensor:
    ids = torch.tensor(feature["ids"], dtype=torch.int64)
    if feature["pooling"] == "none":
        rows = nn.functional.embedding(ids, weight)
    else:
        rows = nn.functional.embedding_bag(
            ids,
            weight,
            torch.tensor(feature["offsets"]),
            mode=feature["pooling"],
            per_sample_weights=torch.tensor(feature["weights"], dtype=weight.dtype) if feature["weights"] else None,
            include_last_offset=True,
        )
    return (rows - torch.arange(rows.shape[1]).cos()).square().sum() / 2


def rounded(tensor: torch.Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in tensor.flatten().tolist()]


def train(tables: list[Record], steps: list[list[list[Record]]], adagrad: bool) -> Record:
    weights = [
        torch.tensor(table["values"], dtype=torch.float64).view(table["rows"], -1).requires_grad_(table["trained"])
        for table in tables
    ]
    trained = [weight for weight in weights if weight.requires_grad]
    states = [torch.zeros(len(weight), dtype=weight.dtype) for weight in weights]
    sgd = torch.optim.SGD(trained, lr=RATE)
    losses, norms = [], []
    for passes in steps:
        sgd.zero_grad()
        loss = torch.stack([loss_of(weights[f["table"]], f) for features in passes for f in features]).sum()
        torch.autograd.backward(loss)
        losses.append(loss.item())
        norms.append(nn.utils.clip_grad_norm_(trained, CLIP).item())
        if not adagrad:
            sgd.step()
            continue
        with torch.no_grad():
            for weight, state in zip(weights, states, strict=True):
                if weight.grad is not None:
                    state.add_(weight.grad.square().mean(1))
                    weight.sub_(RATE * weight.grad / (state.sqrt() + EPS).unsqueeze(1))
    assert min(norms) < CLIP < max(norms), f"some steps must be clipped, and some not: {norms}"
    return {"losses": losses, "norms": norms, "values": [*map(rounded, weights)], "states": [*map(rounded, states)]}


def main() -> None:
    random.seed(1)
    tables = [
        {
            "rows": rows,
            "width": width,
            "trained": index != FROZEN,
            "values": [round(random.gauss(0, 1), 2) for _ in range(rows * width)],
        }
        for index, (rows, width) in enumerate(TABLES)
    ]
    steps = [[[draw_feature(*feature) for feature in FEATURES] for _ in range(passes)] for passes in PASSES]
    reference = {"rate": RATE, "eps": EPS, "clip": CLIP, "tables": tables, "steps": steps}
    reference |= {"adagrad": train(tables, steps, adagrad=True), "sgd": train(tables, steps, adagrad=False)}
    Path(__file__).with_name("tables_reference.json").write_text(json.dumps(reference, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
