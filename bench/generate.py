#!/usr/bin/env python3
"""Time Shale's greedy generation beside transformers', and llama.cpp's, on the same random weights and cores.

llama.cpp is timed if llama-batched-bench is on PATH and the gguf package is installed.
"""

import argparse
import importlib.util
import json
import os
import random
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy
import torch
import transformers
from race import HERE, LOCAL_RUN
from workloads import WORKLOADS, Json

PROMPT_TOKENS = 8
THREADS = len(os.sched_getaffinity(0))


def read_bandwidth() -> float:
    """Bytes a second: the best of a sum and a matrix-vector product over 2 GiB."""
    # NumPy asks for huge pages, as Shale does.
    matrix, vector = torch.from_numpy(numpy.ones((1 << 17, 1 << 12), numpy.float32)), torch.ones(1 << 12)
    seconds = []
    for read in [matrix.sum, lambda: matrix @ vector] * 3:
        started = time.perf_counter()
        read()
        seconds.append(time.perf_counter() - started)
    return float(matrix.nbytes / min(seconds))


def time_shale(shale: str, folder: Path, prompts: list[list[int]], tokens: int) -> float:
    (folder / "prompts.jsonl").write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in prompts))
    config = {"model": {"path": str(folder / "model")}, "train": {"precision": "bf16", "device": "cpu"}}
    (folder / "run.yaml").write_text(json.dumps(config | {"generate": {"max_new_tokens": tokens}}))
    command = [shale, "generate", "run.yaml", "--prompts", "prompts.jsonl", "--output", "out.jsonl", "--overwrite"]
    log = subprocess.run(command, cwd=folder, env=LOCAL_RUN | dict(os.environ), check=True, capture_output=True).stderr
    written, seconds = re.findall(rb"Wrote (\d+) tokens .* in ([\d.]+) s", log)[0]
    assert int(written) == len(prompts) * tokens
    return float(seconds)


def time_transformers(folder: Path, dtype: torch.dtype, prompts: list[list[int]], tokens: int) -> float:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", dtype=dtype)
    ids = torch.tensor(prompts)
    for count in (1, tokens):  # The first warms up.
        started = time.perf_counter()
        model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, pad_token_id=0)
    return time.perf_counter() - started


def write_gguf(model: torch.nn.Module, path: Path) -> None:
    """In fp16, and without a tokenizer."""
    import gguf

    shape = model.config
    architecture = gguf.MODEL_ARCH.QWEN3 if shape.model_type == "qwen3" else gguf.MODEL_ARCH.LLAMA
    writer = gguf.GGUFWriter(path, shape.model_type)
    writer.add_context_length(shape.max_position_embeddings)
    writer.add_embedding_length(shape.hidden_size)
    writer.add_feed_forward_length(shape.intermediate_size)
    writer.add_block_count(shape.num_hidden_layers)
    writer.add_head_count(shape.num_attention_heads)
    writer.add_head_count_kv(shape.num_key_value_heads)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_layer_norm_rms_eps(shape.rms_norm_eps)
    writer.add_vocab_size(shape.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(architecture, shape.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach().to(torch.float16 if weight.ndim == 2 else torch.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_llama_cpp(path: Path, batch: int, tokens: int) -> float:
    sizes = ["-npp", str(PROMPT_TOKENS), "-ntg", str(tokens - 1), "-npl", str(batch), "-c", "4096", "-t", str(THREADS)]
    command = ["llama-batched-bench", "-m", str(path), "--output-format", "jsonl", *sizes]
    finished = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return float(re.findall(rb'"t": ([\d.]+)', finished.stdout)[0])


def race(shape: Json, folder: Path, bandwidth: float, arguments: argparse.Namespace) -> None:
    settings = {key: value for key, value in shape.items() if key != "dtype"} | {"eos_token_id": None}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**settings), dtype=torch.bfloat16
    )
    model.save_pretrained(folder / "model")
    with_llama_cpp = shutil.which("llama-batched-bench") and importlib.util.find_spec("gguf")
    if with_llama_cpp:
        write_gguf(model, folder / "model.gguf")
    os.sync()  # Writing them out would take a core from whoever runs first.

    tokens = arguments.tokens
    for batch in (1, 16):
        prompts = [random.Random(row).choices(range(shape["vocab_size"]), k=PROMPT_TOKENS) for row in range(batch)]
        seconds = {
            "Shale": time_shale(arguments.shale, folder, prompts, tokens),
            "transformers bf16": time_transformers(folder, torch.bfloat16, prompts, tokens),
            "transformers fp32": time_transformers(folder, torch.float32, prompts, tokens),
        }
        if with_llama_cpp:
            seconds["llama.cpp fp16"] = time_llama_cpp(folder / "model.gguf", batch, tokens)
        for name, taken in seconds.items():
            print(
                f"  batch {batch:2}  {name:18} {batch * tokens / taken:7.1f} tokens/s  {taken / seconds['Shale']:.2f}x",
                flush=True,
            )
        if batch == 1:
            # Each token after the first reads every weight once, in bf16.
            later_seconds = seconds["Shale"] - time_shale(arguments.shale, folder, prompts, 1)
            rate = 2 * model.num_parameters() * (tokens - 1) / later_seconds
            print(f"  Shale reads weights at {rate / 1e9:.1f} GB/s, {rate / bandwidth:.0%} of the bandwidth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=["tiny", "135m", "0.6b"])
    parser.add_argument("--shale", default=str(HERE.parent / "build/shale"), type=os.path.abspath)
    parser.add_argument("--tokens", type=int, default=32, help="new ones, for each prompt")
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    transformers.logging.disable_progress_bar()
    bandwidth = read_bandwidth()
    print(f"{THREADS} threads read memory at {bandwidth / 1e9:.1f} GB/s")
    for name in arguments.workloads:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            race(WORKLOADS[name].shape, Path(folder), bandwidth, arguments)


if __name__ == "__main__":
    main()
