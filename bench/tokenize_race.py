"""Compares Shale's tokenizer with the `tokenizers` library: ids, decoded text and speed, on 10 MB of mixed text.

Fails if they differ, or if Shale is not twice as fast. Needs `tokenizers`, `huggingface_hub` and the target
tokenize_bench.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

PUBLISHED = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-uncased",
    "bert-cased": "google-bert/bert-base-multilingual-cased",
}
KINDS = [*PUBLISHED, "qwen", "llama2", "mistral"]
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPACE = "\u2581"
# Latin, Greek, Cyrillic, Arabic, Devanagari, Hangul; then scripts written without spaces: Thai, kana and Han.
SPACED = [(0xC0, 0x17F), (0x391, 0x3C9), (0x410, 0x44F), (0x627, 0x652), (0x905, 0x95F), (0xAC00, 0xB0FF)]
UNSPACED = [(0xE01, 0xE3A), (0x3041, 0x30FF), (0x4E00, 0x5FFF), (0x4E00, 0x9FFF)]
ODD = [
    *"\t\n\x0b\x0c\x00\x04\x1c\x85\xa0\u180e\u2003\u200b\u2028\u202f\u3000\ufeff\ufffd\u2581\uff0c\u3002\u0301\u0323",
    *["  ", "    ", "\r\n", " \n ", "<s>", "</s>", "[SEP]", "<|endoftext|>", "<|im_end|>", "'S", "2024", "\u0130"],
    *["\U0001f469\u200d\U0001f52c", "\u2764\ufe0f", *map(chr, range(0x1F600, 0x1F620))],
]


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory_mib: float = 0


def mixed_texts(size: int) -> Iterator[str]:
    """Python's own sources and manual, and words of many scripts drawn by Zipf's law, with odd bits strewn in."""
    draw = random.Random(0)
    library = Path(sysconfig.get_path("stdlib"))
    code = "".join(file.read_text() for file in [*sorted(library.glob("*.py")), library / "pydoc_data/topics.py"])
    words = {
        script: ["".join(chr(draw.randint(*script)) for _ in range(draw.randint(1, 6))) for _ in range(5000)]
        for script in SPACED + UNSPACED
    }
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, 5001)))
    while size > 0:
        if draw.random() < 0.6:
            start = draw.randrange(len(code))
            parts = code[start : start + draw.randint(0, 4000)].splitlines(keepends=True)
        else:
            script = draw.choice(SPACED + UNSPACED)
            chosen = draw.choices(words[script], cum_weights=zipf, k=draw.randint(0, 400))
            parts = [word + " " * (script in SPACED) for word in chosen]
        for _ in range(len(parts) // 5):
            parts.insert(draw.randint(0, len(parts)), draw.choice(ODD))
        text = "".join(parts)
        size -= len(text.encode())
        yield text


def train_byte_fallback(texts: list[str]) -> Tokenizer:
    """As Llama 2's, which is gated: 32,000 tokens, none of which holds a space after a letter."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(rf"{SPACE}?[\p{{L}}\p{{M}}]{{1,16}}|{SPACE}+|\d"), "isolated")
    special = ["<unk>", "<s>", "</s>", *[f"<0x{byte:02X}>" for byte in range(256)]]
    trainer = trainers.BpeTrainer(vocab_size=32000, limit_alphabet=2500, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(texts[::3], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    file = json.loads(tokenizer.to_str())
    return Tokenizer.from_str(json.dumps(file | {"pre_tokenizer": None, "added_tokens": file["added_tokens"][:3]}))


def tokenizer_json(kind: str, texts: list[str]) -> str:
    if kind in PUBLISHED:
        return Path(hf_hub_download(PUBLISHED[kind], "tokenizer.json")).read_text()
    if kind == "qwen":
        tokenizer = Tokenizer.from_str(tokenizer_json("smollm2", texts))
        tokenizer.normalizer = normalizers.NFC()
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(QWEN), "isolated"), as_bytes])
        return tokenizer.to_str()
    tokenizer = train_byte_fallback(texts)
    if kind == "mistral":
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer.to_str()


class Race:
    def __init__(self, program: Path, folder: Path, file: str) -> None:
        self.program, self.folder = program, folder
        self.reference = Tokenizer.from_str(file)
        (folder / "tokenizer.json").write_text(file)

    def run_shale(self, texts: list[str], *threads: str) -> bytes:
        (self.folder / "texts").write_bytes(b"".join(text.encode() + b"\xff" for text in texts))
        return subprocess.check_output([self.program, self.folder, self.folder / "texts", *threads])

    def differing(self, texts: list[str]) -> list[str]:
        ours = map(json.loads, self.run_shale(texts).splitlines())
        ids = [encoding.ids for encoding in self.reference.encode_batch_fast(texts)]
        theirs = zip(ids, self.reference.decode_batch(ids, skip_special_tokens=False), strict=True)
        return [text for text, a, b in zip(texts, ours, theirs, strict=True) if tuple(a) != b]

    def our_cost(self, texts: list[str]) -> Cost:
        return Cost(*map(float, self.run_shale(texts, str(len(os.sched_getaffinity(0)))).split()))

    def their_cost(self, texts: list[str]) -> Cost:
        wall, cpu = time.perf_counter(), time.process_time()
        encodings = self.reference.encode_batch(texts)
        cost = Cost(time.perf_counter() - wall, time.process_time() - cpu)
        del encodings
        return cost

    def differing_characters(self) -> list[int]:
        """Tries each character among letters, digits, signs and marks; first by the block, to save time."""
        # Planes 4 to 13 are empty, and 15 and 16 private.
        codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1000)]
        probes = {f"a{c}'s 1{c}1 .{c}. e\u0301{c}\u0323\n": ord(c) for c in map(chr, codes)}
        each = list(probes)
        blocks = {"".join(block): block for block in (each[at : at + 64] for at in range(0, len(each), 64))}
        suspects = [probe for block in self.differing(list(blocks)) for probe in blocks[block]]
        return [probes[probe] for probe in self.differing(suspects)]


def compare(race: Race, texts: list[str]) -> bool:
    differing = race.differing(texts)
    ours, theirs = race.our_cost(texts), race.their_cost(texts)
    tenfold, one_line = race.our_cost(texts * 10), race.our_cost(["".join(texts).replace("\n", " ")])
    print(
        f"{len(differing)} of {len(texts)} texts differ; CPU {ours.cpu:.2f} s against {theirs.cpu:.2f} s "
        f"({theirs.cpu / ours.cpu:.1f}x); wall {ours.wall:.2f} s against {theirs.wall:.2f} s "
        f"({theirs.wall / ours.wall:.1f}x); {ours.memory_mib:.0f} MiB; ten times the text {tenfold.cpu:.2f} s, "
        f"{tenfold.memory_mib:.0f} MiB; as one line {one_line.cpu:.2f} s, {one_line.memory_mib:.0f} MiB"
    )
    return not differing and theirs.cpu >= 2 * ours.cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help=f"{', '.join(KINDS)}, or a tokenizer.json")
    parser.add_argument("--program", type=Path, default=Path("build/tokenize_bench"))
    parser.add_argument("--unicode", action="store_true", help="list the characters that get other tokens instead")
    args = parser.parse_args()
    texts = list(mixed_texts(10_000_000))
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        for kind in args.kinds:
            file = tokenizer_json(kind, texts) if kind in KINDS else Path(kind).read_text()
            race = Race(args.program, Path(folder), file)
            print(f"{kind}: ", end="", flush=True)
            if args.unicode:
                codes = race.differing_characters()
                print(len(codes), "characters differ:", *[f"{code:x}" for code in codes])
            else:
                passed &= compare(race, texts)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
