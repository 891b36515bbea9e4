"""recommender.py's peer: TorchRec's DLRM, sharded by its own planner, with fused row-wise Adagrad, under mpirun."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad

COUNTS, FEATURES, REPORT_EVERY = 13, [f"C{i + 1}" for i in range(26)], 20
Batch = tuple[torch.Tensor, torch.Tensor, torchrec.KeyedJaggedTensor]


def batch_of(lines: list[str], table_rows: int) -> Batch:
    rows = [line.split("\t") for line in lines]
    numbers = torch.tensor([[float(field or 0) for field in row[: COUNTS + 1]] for row in rows])
    ids = torch.tensor(
        [[int(field or "0", 16) % table_rows for field in row[COUNTS + 1 :]] for row in rows]
    ).T.flatten()
    sparse = torchrec.KeyedJaggedTensor.from_lengths_sync(FEATURES, ids, torch.ones(len(ids), dtype=torch.int32))
    return numbers[:, :1].contiguous(), numbers[:, 1:].clamp(min=0).log1p(), sparse


def main() -> None:
    precision, clicks, *sizes = sys.argv[1:]
    steps, step_rows, table_rows, width = map(int, sizes)
    rank, ranks = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
    os.environ["LOCAL_WORLD_SIZE"] = str(ranks)
    dist.init_process_group("gloo", Path(f"rendezvous-{precision}").resolve().as_uri(), rank=rank, world_size=ranks)
    # Parsed beforehand, which Shale's example does within its steps.
    lines = Path(clicks).read_text().splitlines()
    batches = [batch_of(lines[s * step_rows + rank : (s + 1) * step_rows : ranks], table_rows) for s in range(steps)]

    tables = [
        torchrec.EmbeddingBagConfig(name=name, embedding_dim=width, num_embeddings=table_rows, feature_names=[name])
        for name in FEATURES
    ]
    bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(RowWiseAdagrad, bags.parameters(), {"lr": 0.02, "eps": 1e-8})
    dlrm = DLRM(bags, COUNTS, [512, 256, width], [512, 256, 1], dense_device=torch.device("cpu"))
    model = torchrec.distributed.DistributedModelParallel(dlrm, device=torch.device("cpu"))
    dense = [parameter for name, parameter in model.named_parameters() if "sparse_arch" not in name]
    optimizer = torch.optim.AdamW(dense, lr=1e-3, betas=(0.9, 0.95), weight_decay=0.1, fused=True)

    losses, since = 0.0, time.perf_counter()
    for step, (labels, counts, sparse) in enumerate(batches, 1):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(counts, sparse), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses += loss.item()
        if step % REPORT_EVERY == 0 and rank == 0:
            speed = REPORT_EVERY * step_rows / (time.perf_counter() - since)
            print(f"step {step}: loss {losses / REPORT_EVERY:.4f}, {speed:.0f} samples/s", flush=True)
            losses, since = 0.0, time.perf_counter()
    dist.barrier()


if __name__ == "__main__":
    main()
    os._exit(0)  # Gloo's threads sometimes abort an orderly exit.
