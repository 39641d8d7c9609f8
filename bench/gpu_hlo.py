"""What a compiled GPU program launches, reads back and writes, from the text of its HLO."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

_HEAD = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (\(.*?\)|\S+) ([a-z-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
# These only name buffers, or wait for work that is counted where it starts.
_FREE = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|after-all|add-dependency|opt-barrier"
    r"|.*-done"
)


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    def find(self, pattern: str) -> str:
        """The pattern's group in the attributes, or ""."""
        return match[1] if (match := re.search(pattern, self.attributes)) else ""


class Cost(NamedTuple):
    """One instruction's share of a whole execution."""

    instruction: Instruction
    inside: tuple[Instruction, ...]
    """The loops and switches around it, outermost first. A loop's own cost is inside itself."""
    launches: float = 0
    reads: float = 0
    written: float = 0
    trips: float = 0
    """For a loop or a switch, how often its bodies run in all."""


def size(shape: str) -> int:
    """The bytes of an array or a tuple.

    >>> size("(f64[3,2]{1,0}, pred[5]{0}, s32[])")
    57
    """
    return sum(
        math.prod(map(int, filter(None, dims.split(",")))) * math.ceil(int(bits or 8) / 8)
        for bits, dims in _ARRAY.findall(shape)
    )


class CompiledText:
    """The computations of `compiled.as_text()`, and its table of source lines."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.computations: dict[str, dict[str, Instruction]] = {}
        self.roots: dict[str, Instruction] = {}
        self.tables: dict[str, dict[str, str]] = {}
        for line in text.splitlines():
            if match := _INSTRUCTION.match(line):
                root, name, shape, opcode, operands, attributes = match.groups()
                instruction = Instruction(name, shape, opcode, _names(operands), attributes)
                computation = next(reversed(self.computations))
                self.computations[computation][name] = instruction
                if root:
                    self.roots[computation] = instruction
            elif match := _HEAD.match(line):
                self.computations[match[2]] = {}
                if match[1]:
                    self.entry = match[2]
            elif line.isalpha():
                table = self.tables[line] = {}
            elif match := re.match(r"(\d+) (.*)", line):
                table[match[1]] = match[2]

    def costs(self, trips: Sequence[Sequence[float]]) -> list[Cost]:
        """Every instruction that costs anything, given `gpu_trips.measure_trips`'s figures."""
        return list(self._costs(self.entry, 1, (), trips))

    def _costs(
        self, computation: str, times: float, inside: tuple, trips: Sequence[Sequence[float]]
    ) -> Iterator[Cost]:
        for step in self.computations[computation].values():
            if step.opcode in ("while", "conditional"):
                bodies, reads, within = *_bodies(step, trips), (*inside, step)
                runs = sum(share for _, share in bodies[step.opcode == "while" :])
                yield Cost(step, within, reads=times * reads, trips=times * runs)
                for body, share in bodies:
                    yield from self._costs(body, times * share, within, trips)
            elif step.opcode in ("call", "async-start"):
                callee = step.find(r"(?:to_apply|calls)=%([\w.-]+)")
                yield from self._costs(callee, times, inside, trips)
            elif not _FREE.fullmatch(step.opcode):
                yield Cost(step, inside, times, written=times * self._written(step, computation))

    def _written(self, step: Instruction, computation: str) -> int:
        named = self.computations[computation]
        if step.opcode == "fusion":
            return self._written_by_fusion(step.find(r"calls=%([\w.-]+)"))
        if step.opcode == "dynamic-update-slice":
            return size(named[step.operands[1]].shape)
        if step.opcode == "scatter":  # targets, indices, then as many updates as targets
            updates = step.operands[len(step.operands) // 2 + 1 :]
            return sum(size(named[update].shape) for update in updates)
        return size(step.shape)

    def _written_by_fusion(self, computation: str) -> int:
        """A fusion is in place only if each of its results updates one of its parameters."""
        named, root = self.computations[computation], self.roots[computation]

        def origin(name: str) -> Instruction:
            return (
                origin(named[name].operands[0]) if named[name].opcode == "bitcast" else named[name]
            )

        results = [
            origin(name) for name in (root.operands if root.opcode == "tuple" else [root.name])
        ]
        in_place = all(
            result.opcode in ("dynamic-update-slice", "scatter")
            and origin(result.operands[0]).opcode == "parameter"
            for result in results
        )
        return sum(self._written(r, computation) for r in results) if in_place else size(root.shape)

    def source(self, step: Instruction) -> list[str]:
        """The lines that made an instruction, as `file:line`, innermost first."""
        lines, frame = [], int(step.find(r"stack_frame_id=(\d+)") or 0)
        while frame > 0:
            place, parent = re.findall(r"\d+", self.tables["StackFrames"][str(frame)])
            file, _, line, *_ = re.findall(r"\d+", self.tables["FileLocations"][place])
            path = PurePath(self.tables["FileNames"][file].strip('"'))
            lines.append(f"{path.parent.name}/{path.name}:{line}")
            frame = int(parent) - 1  # XLA prints a parent's number one too high
        return lines


def _names(text: str) -> list[str]:
    return re.findall(r"%([\w.-]+)", text)


def _bodies(
    step: Instruction, trips: Sequence[Sequence[float]]
) -> tuple[list[tuple[str, float]], float]:
    """Per visit: how often each of its computations runs, and how many values the host reads."""
    known = step.find(r'"known_trip_count":\{"n":"(\d+)"')
    site = step.find(r'op_name="[^"]*\bsite(\d+)"')
    if not known and not site:
        raise LookupError(f"The trips of {step.name} are neither known to XLA nor measured.")
    if step.opcode == "conditional":
        branches = step.find(r"branch_computations=\{(.*?)\}") or " ".join(
            step.find(rf"{side}_computation=(\S+)") for side in ("false", "true")
        )
        return list(zip(_names(branches), trips[int(site)], strict=True)), 1
    count = int(known) if known else trips[int(site)][0]
    tests = 0 if known else count + 1
    test, body = (step.find(rf"{part}=%([\w.-]+)") for part in ("condition", "body"))
    return [(test, tests), (body, count)], tests
