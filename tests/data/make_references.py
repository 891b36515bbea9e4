"""Writes references/: a small tokenizer of each kind, and what `tokenizers` gives with variants of them."""

import json
import random
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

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
# No vocabulary is trained on this.
UNSEEN = "\u0130ST \u03a3\u039f\u03a3 \u1e9e \u00c5\u200bm\ufffd\ue000 \u2581a\u2581 \u00bfa+b? \U00031350's <0x41> ##s"
FRAGMENTS = [
    *["the", " the", "rock", " layers", "'s", "'LL", "7", "2024"],
    *["-", "--", ".", "word", "e\u0301", "岩", "\U0001faa8"],
    *[" ", "  ", "\n", "\r\n", "\t", "\u00a0", "\x04", "<s>", "</s>", "<s><s>", "<left>", "<right>", "<", "_"],
]
SPACE = "\u2581"
WORD_PIECE = {"type": "WordPiece", "prefix": "##"}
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


def training_texts() -> list[str]:
    draw = random.Random(0)
    pairs = ["".join(draw.choices(FRAGMENTS, k=2)) for _ in range(200)]
    return [text.replace("\x04", "") for text in SAMPLES * 2 + pairs]


def train_byte_level() -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    # Byte 4 is left without a token, as in SmolLM2. Merges may span words, so a wrong split shows in the ids.
    alphabet = [letter for letter in pre_tokenizers.ByteLevel.alphabet() if letter != "\u0104"]
    trainer = trainers.BpeTrainer(vocab_size=640, initial_alphabet=alphabet, special_tokens=["<s>", "</s>"])
    tokenizer.train_from_iterator(training_texts(), trainer)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result: Json = json.loads(tokenizer.to_str())
    # No merge leads to this one.
    result["model"]["vocab"]["\u0120shale"] = len(result["model"]["vocab"])
    return result


def train_byte_fallback() -> Json:
    """Laid out as Llama 2's. Merges may span words."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)])
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    # Without a token for byte 4, that character is unknown.
    special = ["<s>", "</s>", "<unk>", *[f"<0x{byte:02X}>" for byte in range(256) if byte != 4]]
    texts = ["".join(letter for letter in text if letter < "\u0500" or letter == "岩") for text in training_texts()]
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=560, special_tokens=special))
    result: Json = json.loads(tokenizer.to_str())
    return result | {"added_tokens": result["added_tokens"][:3], "post_processor": template("<s>", "A")}


def make_word_piece() -> Json:
    """The library's trainer would give another vocabulary each time."""
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    text = " ".join([*SAMPLES, "\u03c3\u03bf \u00df \u0130"])
    both_cases = f"{text} {tokenizer.normalizer.normalize_str(text)}"
    words = [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(both_cases)]
    letters = sorted(set("".join(words)) - set("4k"))
    pieces = [*letters, *words[::3], *[f"##{end}" for end in letters + [word[-3:] for word in words[::2]]]]
    tokens = dict.fromkeys(["<s>", "</s>", "[UNK]", "n't", "'s", "do not", *pieces])
    result: Json = json.loads(tokenizer.to_str())
    result["model"]["vocab"] = {token: at for at, token in enumerate(tokens)}
    return result | {"added_tokens": [added("<s>"), added("</s>")], "post_processor": template("<s>", "A", "</s>")}


def byte_fallback_variants() -> dict[str, Json]:
    def metaspace(**settings: object) -> Json:
        step = {"type": "Metaspace", "replacement": SPACE, **settings}
        return {"normalizer": None, "pre_tokenizer": step}

    always = metaspace(add_prefix_space=True)
    never = metaspace(prepend_scheme="never", split=True)
    return {
        "llama2": {},
        "llama2_normalized": {"added_tokens": [added(token, normalized=True) for token in ["<s>", "</s>", "<left>"]]},
        "mistral": metaspace(prepend_scheme="first", split=False),
        "metaspace_always": always | {"decoder": always["pre_tokenizer"]},
        "metaspace_never": never | {"decoder": never["pre_tokenizer"], "model": {"fuse_unk": False}},
        "no_fallback": {"model": {"byte_fallback": False}, "decoder": None},
        "replace": {"normalizer": {"type": "Replace", "pattern": {"Regex": r"\s{2,}|-"}, "content": SPACE}},
    }


def word_piece_variants() -> dict[str, Json]:
    def normalizer(**changes: object) -> Json:
        flags = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
        return {"normalizer": {"type": "BertNormalizer", **flags, **changes}}

    ends = {"post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]}}
    return {
        "bert": {},
        "bert_cased": normalizer(lowercase=False) | ends,
        "bert_accents": normalizer(strip_accents=False) | {"added_tokens": [added("WORD", normalized=True)]},
        "bert_unclean": normalizer(clean_text=False, handle_chinese_chars=False),
        "short_words": {"model": {"max_input_chars_per_word": 4}, "decoder": {"cleanup": False, **WORD_PIECE}},
    }


def byte_level_variants(base: Json) -> dict[str, Json]:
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


def token_ends(file: Json, text: str) -> list[int]:
    """In bytes. A post-processor would trim them."""
    offsets = Tokenizer.from_str(json.dumps(file | {"post_processor": None})).encode(text).offsets
    return [len(text[:end].encode()) for _, end in offsets]


def results(file: Json, texts: list[str], in_full: bool) -> Json:
    tokenizer = Tokenizer.from_str(json.dumps(file))
    ids = [tokenizer.encode(text).ids for text in texts]
    if not in_full:
        return {"ids": ids}
    draw = random.Random(2)
    # A few of these name no token.
    noise = [draw.choices(range(tokenizer.get_vocab_size() + 20), k=count) for count in [0, 1, 2, 8, 150]]
    return {
        "ids": ids,
        # The library's offsets are wrong after a character that it drops or has no token for.
        "ends": [None if "\x04" in text else token_ends(file, text) for text in texts],
        "decoded": [[row, tokenizer.decode(row, skip_special_tokens=False)] for row in [*noise, ids[0], ids[5]]],
    }


def main() -> None:
    byte_level_base = train_byte_level()
    # A variant replaces members of its base file, or of its model.
    kinds = {
        "tokenizer.json": (byte_level_base, byte_level_variants(byte_level_base)),
        "byte_fallback.json": (train_byte_fallback(), byte_fallback_variants()),
        "word_piece.json": (make_word_piece(), word_piece_variants()),
    }
    draw = random.Random(1)
    texts = [*SAMPLES, UNSEEN, *["".join(draw.choices(FRAGMENTS, k=12)) for _ in range(16)]]
    lines = []
    for base_name, (base, variants) in kinds.items():
        (FOLDER / base_name).write_text(compact(base) + "\n")
        for name, patch in variants.items():
            file = base | patch | {"model": base["model"] | patch.get("model", {})}
            in_full = base is not byte_level_base or name in {"gpt2", "qwen", "added_tokens", "prefix_space"}
            lines.append(compact({"name": name, "base": base_name, "patch": patch, **results(file, texts, in_full)}))
    (FOLDER / "expected.json").write_text(f'{{"texts":{compact(texts)},"variants":[\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    main()
