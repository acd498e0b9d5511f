"""Reads from a compiled program what its devices send to each other."""

import math
import re
from typing import NamedTuple

_KINDS = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter|collective-broadcast"
_CALL = re.compile(rf"= (.*?) ({_KINDS})(-start)?\(")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


class Message(NamedTuple):
    """`largest` counts the entries of its largest array."""

    kind: str
    bytes: int
    largest: int


def in_loops(compiled):
    """Each collective that stands in a loop, once, as one device receives it."""
    parts = dict(re.findall(r"^(?:ENTRY )?%?([\w.-]+) \(.*?\{\n(.*?)^\}", compiled.as_text(), re.MULTILINE | re.DOTALL))
    waiting, looped = [name for text in parts.values() for name in re.findall(r"body=%?([\w.-]+)", text)], set()
    while waiting:
        if (name := waiting.pop()) not in looped:
            looped.add(name)
            waiting += [word for word in re.findall(r"%([\w.-]+)", parts[name]) if word in parts]
    found = []
    for shapes, kind, _ in (call for name in sorted(looped) for call in _CALL.findall(parts[name])):
        arrays = [
            (int(bits or 8) // 8, math.prod(map(int, filter(None, shape.split(",")))))
            for bits, shape in _ARRAY.findall(shapes)
        ]
        found.append(Message(kind, sum(width * count for width, count in arrays), max(count for _, count in arrays)))
    return found


def held(compiled):
    """The bytes of one device's working memory; and those with its arguments and results."""
    sizes = compiled.memory_analysis()
    return (
        sizes.temp_size_in_bytes,
        sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes,
    )
