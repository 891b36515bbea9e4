"""Write tests/io/reference/ with the safetensors library."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

ROOT = Path(__file__).parent / "reference"


def ramp(*shape: int) -> torch.Tensor:
    """Element i is (i - 5) / 3, which no narrow format holds exactly."""
    return (torch.arange(torch.Size(shape).numel()).reshape(shape) - 5) / 3


def save(name: str, tensors: dict[str, torch.Tensor]) -> None:
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, ROOT / name, metadata={"format": "pt"})


def main() -> None:
    weights = {
        "empty": ramp(0, 4),
        "scalar": ramp(),
        "wide": ramp(3, 5),
        "brain": ramp(7, 3).bfloat16(),
        'half "é"': ramp(9).half(),
    }
    others = {
        "position_ids": torch.arange(4),
        "mask": torch.ones(3, dtype=torch.bool),
        "double": ramp(2).double(),
        "fp8": ramp(5).to(torch.float8_e4m3fn),
    }
    save("single/model.safetensors", weights)
    shards = {"model-00001-of-00002.safetensors": weights, "model-00002-of-00002.safetensors": others}
    for file, tensors in shards.items():
        save(f"sharded/{file}", tensors)
    index = {"weight_map": {name: file for file, tensors in shards.items() for name in tensors}}
    (ROOT / "sharded/model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")


if __name__ == "__main__":
    main()
