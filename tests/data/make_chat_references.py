"""Writes chat/expected.jsonl: templates, and what transformers' Jinja makes of them (null where it refuses)."""

import json
import random
import warnings
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

FOLDER = Path(__file__).parent / "chat"

VARIABLES = {
    "n": 7,
    "x": -2.5,
    "s": " Héllo,\t岩 'w' \U0001faa8\u00a0\x1c",
    "code": '{{ 1 + 1 }} <a href="b">\\\x7f\x01\u200b',
    "floats": [1.0, 1e16, 1e15, 1e-5, 0.0001, -0.0, 0.1, float("inf"), float("nan")],
    "l": [3, 1, 2],
    "d": {"b": 1, "items": [], "A": {"k": None, "é": [True, {}]}, "update": 2},
    "messages": [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": " Hi "}]},
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"é": 1}}}]},
        {"role": "tool", "content": "{{ n }}"},
        {"role": "assistant", "content": "Yes\n", "reasoning_content": "\nhm"},
    ],
}

STATEMENTS = [
    "a\r\nb\rc\n\n",
    "{ {{ '}}' }} {{ {'a': {'b': 1}} }} {# {{ #} }}",
    r"{{ 'a\n\x41\u00e9\U0001faa8\101\q\'' " + "\"b\" 'c\\\nd' }}",
    "{% for i in l %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.previtem }}{{ loop.nextitem }}"
    "{{ loop.last }}{% endfor %}",
    "{% for i in l if i > 1 %}{{ i }}/{{ loop.length }}{% else %}none{% endfor %}"
    "{% for i in u %}{% else %}e{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for i in l %}{% break %}{% else %}e{% endfor %}",
    "{% for a in l %}{% for b in 'é岩' %}{{ loop.index }}{{ b }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set t = 0 %}{% for i in l %}{{ t }}{% set t = t + i %}{{ t }}{% endfor %}{{ t }}",
    "{% set ns = namespace(t=0) %}{% for i in l %}{% set ns.t = ns.t + i %}{% endfor %}{{ ns.t }}{{ ns.u }}",
    "{% set a, b = 1, 'x' %}{% if a %}{% set c = b %}{% endif %}{{ c }}",
    "{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}",
    "{% set t %} a{{ n }}{% set n = 1 %} {% endset %}{{ t | trim }}{{ n }}",
    "{% macro f(a, b=a + 1) %}{{ a }}{{ b }}{{ i }}{{ n }}{% endmacro %}"
    "{% for i in l %}{{ f(i) }}{{ f(b=0) }}{% endfor %}",
    "{% macro f(k) %}{{ k }}{% if k %}{{ f(k - 1) | upper ~ 'a' }}{% endif %}{% endmacro %}{{ f(3) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{% set n.a = 1 %}",
    "{% set a, b = l %}",
    (FOLDER / "reasoning.jinja").read_text(),
]

EXPRESSIONS = """
floats ; floats | tojson ; [s, code] ; code ; d | tojson(indent=2) ; [s, code] | tojson(ensure_ascii=true)
d | tojson(separators=(',', ':'), sort_keys=true) ; {1: (2,), none: ()} | tojson ; (1,) ; u | tojson ; u.a ; d.u.a
d.items is defined ; d['items'] ; d.update ; d['update'] ; l.0 ; d | dictsort ; d | dictsort(true) ; d | items | list
d.get('u', 4) ; d.keys() | list ; d.values() | length ; dict(d, b=2, **{s: 1}) ; d == dict(d) ; l | sort(reverse=true)
s.split() ; s.split(none, 1) ; 'a,b,'.split(',') ; 'a,b,'.split(',', maxsplit=1) ; s.strip(' H\\x1c') ; s.rstrip()
s.find('岩') ; s.startswith((' H', 'x')) ; s.endswith('x') ; s.replace('l', 'L', 1) ; '-'.join(l) ; '-'.join('ab')
s | upper ; 'éA' | capitalize ; s | reverse ; l | reverse | list ; ['a', 'A', 'b'] | unique | list ; s[8] ; s[::-2]
messages | map(attribute='role') | join('>') ; messages | rejectattr('tool_calls') | list | length ; 1 < n <= 7 != 7
messages | map(attribute='tool_calls', default=0) | select | list ; l | map('string') | list ; l | select('>', 1) | list
not ([] | select) ; l | select | length ; '<' + ('<' | safe) + '&' ; '<' ~ ('<' | safe) ; ' 12 ' | int ; '1.9' | int
'x' | int(4) ; '1e3' | float ; -7 // 2 ; -7 % 3 ; 7 / 2 ; 1 / 0 ; -n | string ; 1 if false ; n is divisibleby 7
range(5, 0, -2) | list ; range(100001) ; raise_exception('no') ; none is sameas none ; 'role' in messages[0]
""".replace("\n", " ; ").split(" ; ")[1:-1]

# By the type that they give. {N}, {S}, {L} and {A} stand for a number, a string, a list and anything.
GRAMMAR = {
    "N": "{N} + {N} ; {N} - {N} * {N} ; ({N}) // 2 ; -({N}) % 3 ; ({S}) | length ; ({L}) | count ; ({S}).find({S})",
    "S": "{S} + {S} ; ({A}) ~ ({A}) ; ({S}) | trim ; ({S})[{N}:] ; ({S})[:{N}:-1] ; ({A}) | tojson ; ({L}) | join({S})"
    " ; ({S}).lstrip({S}) ; ({S}) | replace('l', {S}) ; ({S}) * ({N}) ; ({A}) | string | lower",
    "L": "{L} + {L} ; [{A}, {A}] ; ({L})[{N}:{N}] ; ({L})[{N}::-2] ; ({S}).split('l') ; ({S}) | list"
    " ; ({L}) | reject('string') | list",
    "A": "{N} ; {S} ; {L} ; {N} / 4 + x ; ({A}) if ({A}) else {A} ; ({A}) and {A} ; ({A}) or not ({A})"
    " ; ({A}) == ({A}) ; {N} < {N} ; ({S}) >= ({S}) ; ({A}) in ({L}) ; ({S}) not in ({S}) ; ({L})[{N}] ; ({A}) + ({A})"
    " ; ({A}) | default({A}, true) ; ({L}) | last ; {'k': {A}} ; ({A}) is iterable ; ({A}) is not sequence"
    " ; ({A}) is number ; ({A}) is mapping ; ({A}) | length",
}
LEAVES = {
    "N": ["0", "1", "-2", "n", "true"],
    "S": ["s", "''", "'l'", "' é\\n'"],
    "L": ["l", "[]", "['a', none]"],
    "A": ["u", "none", "d.A", "x", "false", "()", "n", "s", "l"],
}


def expression(draw: random.Random, kind: str, depth: int) -> str:
    if depth == 0:
        return draw.choice(LEAVES[kind])
    text = draw.choice(GRAMMAR[kind].split(" ; "))
    for hole in GRAMMAR:
        while f"{{{hole}}}" in text:
            text = text.replace(f"{{{hole}}}", expression(draw, hole, draw.randrange(depth)), 1)
    return text


def spacing(draw: random.Random) -> str:
    """Tags with every kind of white space control, between every kind of white space."""
    text = ""
    for tag in draw.choices(["{%<set a = 1>%}", "{#<c>#}", "{{<n>}}"], k=3):
        text += "".join(draw.choices([" ", "\t", "\n", "\n", "\u00a0", "a"], k=draw.randrange(4)))
        closing = draw.choice([" ", " -"] if "{{" in tag else [" ", " ", " -", " +"])
        text += tag.replace("<", draw.choice([" ", " ", "- ", "+ "])).replace(">", closing)
    return text + draw.choice(["", "\n", " \n\n"])


def rendered(source: str) -> str | None:
    try:
        return _compile_jinja_template(source).render(**VARIABLES)
    except Exception:
        return None


def main() -> None:
    warnings.simplefilter("ignore", SyntaxWarning)
    draw = random.Random(4)
    expressions = EXPRESSIONS + [expression(draw, draw.choice("SLAA"), 4) for _ in range(500)]
    sources = STATEMENTS + [f"{{{{ {each} }}}}" for each in expressions] + [spacing(draw) for _ in range(100)]
    lines = [VARIABLES, *([source, rendered(source)] for source in dict.fromkeys(sources))]
    (FOLDER / "expected.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
