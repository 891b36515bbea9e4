"""Writes references/: a small tokenizer.json, and the ids that `tokenizers` gives with variants of it."""

import json
import random
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

FOLDER = Path(__file__).parent / "references"

SAMPLES = [
    "The rock is shale, and it's made of thin layers. They'll split; WE'VE seen it. I'd say 1234567 of them.",
    "def main(argv):\n\tif len(argv) >= 2:\n        return argv[1:]  # the rest\r\n\r\n\n",
    "頁岩は泥岩の一種です。页岩是一种沉积岩\uff0c셰일은 퇴적암이다. Сланец ٣٤ ½ Ⅷ",
    "caf\u00e9 cafe\u0301 a\u0301\u0323 \u212b \u1109\u1166 \uac00\u11a7 \u0958 \U0001f469\u200d\U0001f52c \U0001faa8",
    "a\u00a0b \u3000c\u180e \u180ed\u2028 \x85e   f \x0b\x0c\x1c\ufeff  ",
    "<s>one</s> <left>  <left>two<right>  \n<right> word a_word word. <s><s>x the word\u00e9 <e\u0301> <\u00e9>",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa--- - a-b--c- layers\x04\x04layers \x04",
    " ",
    "",
]
FRAGMENTS = [
    *[
        "the",
        " the",
        "rock",
        " layers",
        "'s",
        "'LL",
        "7",
        "2024",
        "-",
        "--",
        ".",
        "word",
        "e\u0301",
        "岩",
        "\U0001faa8",
    ],
    *[" ", "  ", "\n", "\r\n", "\t", "\u00a0", "\x04", "<s>", "</s>", "<s><s>", "<left>", "<right>", "<", "_"],
]
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")


def byte_level(use_regex: bool = True, add_prefix_space: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def before_bytes(step: Json, use_regex: bool = False) -> Json:
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, byte_level(use_regex)]}}


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return before_bytes({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert})


def added(content: str, **flags: bool) -> Json:
    defaults = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **defaults, **flags}


def template(*pieces: str) -> Json:
    single = [{"Sequence" if piece == "A" else "SpecialToken": {"id": piece, "type_id": 0}} for piece in pieces]
    tokens = {token: {"id": token, "ids": [at], "tokens": [token]} for at, token in enumerate(["<s>", "</s>"])}
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": tokens}


def train() -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    # Byte 4 is left without a token, as in SmolLM2. Merges may span words, so a wrong split shows in the ids.
    alphabet = [letter for letter in pre_tokenizers.ByteLevel.alphabet() if letter != "\u0104"]
    trainer = trainers.BpeTrainer(vocab_size=640, initial_alphabet=alphabet, special_tokens=["<s>", "</s>"])
    draw = random.Random(0)
    pairs = ["".join(draw.choices(FRAGMENTS, k=2)) for _ in range(200)]
    tokenizer.train_from_iterator([text.replace("\x04", "") for text in SAMPLES * 2 + pairs], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result: Json = json.loads(tokenizer.to_str())
    # No merge leads to this one.
    result["model"]["vocab"]["\u0120shale"] = len(result["model"]["vocab"])
    return result


def variants(base: Json) -> dict[str, Json]:
    """Each replaces members of the base file, or of its model."""
    flagged = [
        *[added("<s>"), added("</s>"), added("<s><s>"), added("<left>", lstrip=True), added("<right>", rstrip=True)],
        *[added("word", single_word=True), added("<e\u0301>", normalized=True), added("  ", normalized=True)],
    ]
    bos = {"type": "Sequence", "processors": [byte_level(), template("<s>", "A")]}
    behaviors = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    return {
        "gpt2": {"post_processor": byte_level(), "model": {"merges": [" ".join(m) for m in base["model"]["merges"]]}},
        "smollm2": before_bytes({"type": "Digits", "individual_digits": True}, use_regex=True),
        "qwen": {"normalizer": {"type": "NFC"}, **split({"Regex": QWEN})},
        "llama3": {"post_processor": bos, "model": {"ignore_merges": True}, **split({"Regex": LLAMA3})},
        "added_tokens": {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]}, "added_tokens": flagged},
        "prefix_space": {"pre_tokenizer": byte_level(add_prefix_space=True), "post_processor": template("A", "</s>")},
        "numbers": before_bytes({"type": "Digits", "individual_digits": False}),
        "unknown": {"model": {"unk_token": "<s>"}},
        "fused_unknown": {"model": {"unk_token": "<s>", "fuse_unk": True}},
        "empty_matches": split({"Regex": r"\p{Han}*|\u0041"}),
        **{name: split({"String": "-"}, name) for name in behaviors},
        **{f"inverted_{name}": split({"Regex": r"[\s.]"}, name, invert=True) for name in behaviors},
    }


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def main() -> None:
    base = train()
    draw = random.Random(1)
    texts = SAMPLES + ["".join(draw.choices(FRAGMENTS, k=12)) for _ in range(16)]
    lines = []
    for name, patch in variants(base).items():
        tokenizer = Tokenizer.from_str(json.dumps(base | patch | {"model": base["model"] | patch.get("model", {})}))
        lines.append(compact({"name": name, "patch": patch, "ids": [tokenizer.encode(text).ids for text in texts]}))
    (FOLDER / "tokenizer.json").write_text(compact(base) + "\n")
    (FOLDER / "expected.json").write_text(f'{{"texts":{compact(texts)},"variants":[\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    main()
