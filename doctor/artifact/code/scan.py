"""Find, for each CPU feature, one instruction that needs it and that a call can reach.

A sweep over all the bytes finds candidates quickly. Each is then confirmed by following the flow
from the start of its function, which data among the code never is on.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from tvm_doctor.artifact.code.decoder import NONE, TESTS_CPU, Decoder, Features, NotDecoded, Step
from tvm_doctor.artifact.contents import Code, Symbols
from tvm_doctor.artifact.tables import MAX_TABLE
from tvm_doctor.model.binary import ANY_FEATURE, Binary, InstructionUse

MOST_STEPS = 3000
"""In one function. The rest of a longer one is taken to be code, as TVM's is."""

_GENERATED = re.compile(r"_compute_|^__tvm_parallel_lambda")
_AFTER_GENERATED = ("__truncsfhf2", "__gnu_f2h_ieee")  # TVM ends its object with these
_ONLY_ON_ERRORS = "__tvm_set_raised"
_TESTS = (
    *("getauxval", "sysctlbyname", "IsProcessorFeaturePresent", "cpuinfo_initialize"),
    *("__cpu_model", "__cpu_features2", "__aarch64_cpu_features", "__riscv_hwprobe"),
)
_TESTS_FOR_ATOMICS = ("__getauxval", "__aarch64_have_lse_atomics")


def scan(binary: Binary, symbols: Symbols, functions: list[str]) -> dict[str, Any]:
    """The fields of `Binary` about its instructions.

    `functions` are the symbols of the exported functions that TVM is known to have generated.
    """
    found: dict[str, InstructionUse] = {}
    undecoded = None
    make = _decoder_for(binary) if symbols.code else None
    if symbols.code and make is None:
        undecoded = f"tvm-doctor does not decode {binary.cpu} code"
    elif sum(code.data.left for code in symbols.code) > MAX_TABLE:
        undecoded = f"{binary.name} holds over {MAX_TABLE >> 20} MiB of code"
    elif make:
        try:
            entries = set(functions)
            for code in symbols.code:
                decoder = make(code.data.copy().read(code.data.left), code.address)
                _Scan(decoder, code, symbols, entries, found).run()
        except NotDecoded as error:
            undecoded = f"{binary.name} was not decoded: {error}"

    names = symbols.bindings
    tests_for: tuple[str, ...] = ()
    if found.pop(TESTS_CPU, None) or symbols.has_ifunc or any(name in names for name in _TESTS):
        tests_for = (ANY_FEATURE,)
    elif any(name in names for name in _TESTS_FOR_ATOMICS):
        tests_for = ("atomics",)
    uses = tuple(found[feature] for feature in sorted(found))
    return {"instructions": uses, "tests_for": tests_for, "undecoded": undecoded}


def _decoder_for(binary: Binary) -> Callable[[bytes, int], Decoder] | None:
    bits = binary.bits or 64
    if binary.cpu in ("x86_64", "i386") and find_spec("iced_x86"):
        from tvm_doctor.artifact.code.x86 import X86

        return lambda code, base: X86(code, base, bits)
    if binary.cpu in ("x86_64", "i386"):
        from tvm_doctor.artifact.code.x86_portable import PortableX86

        return lambda code, base: PortableX86(code, base, bits)
    if binary.cpu == "aarch64":
        from tvm_doctor.artifact.code.aarch64 import AArch64

        return AArch64
    if binary.cpu == "arm":
        from tvm_doctor.artifact.code.arm import Arm

        return Arm
    if binary.cpu in ("riscv64", "riscv32"):
        from tvm_doctor.artifact.code.riscv import RiscV

        return lambda code, base: RiscV(code, base, bits, binary.isa or "")
    return None


class _Scan:
    """One range of code, cut into regions at each start of a function or of data."""

    def __init__(
        self,
        decoder: Decoder,
        code: Code,
        symbols: Symbols,
        entries: set[str],
        found: dict[str, InstructionUse],
    ) -> None:
        self.decoder, self.code, self.entries, self.found = decoder, code, entries, found
        self.unused = symbols.unused
        self.seen = bytearray(len(decoder.code) + 1)
        self.straight: set[int] = set()
        """The starts of the regions that are taken to be all code, without following them."""

    @cached_property
    def starts(self) -> list[int]:
        inside = range(self.decoder.base, self.decoder.end)
        return sorted(filter(inside.__contains__, {inside.start, *self.code.starts}))

    @cached_property
    def ends(self) -> list[int]:
        return sorted(self.code.ends)

    @cached_property
    def edges(self) -> set[int]:
        """Where running on must end: other code, data, or the padding after a function."""
        return {address & ~self.code.mode_bit for address in (*self.starts, *self.code.ends)}

    @cached_property
    def generated(self) -> range:
        """TVM's object is one run of functions, which starts with those that it exports."""
        names = {address: name for address, name in self.code.starts.items() if name}
        own = [at for at, name in names.items() if _GENERATED.search(name)]
        last = [at - 1 for at, name in names.items() if name in _AFTER_GENERATED][:1]
        entries = [at for at, name in names.items() if name in self.entries]
        if not own and not entries:
            return range(0)
        following = bisect_right(self.starts, max(entries + own + last))
        return range(min(entries + own), self._end_of(following - 1))

    def _end_of(self, index: int) -> int:
        return self.starts[index + 1] if index + 1 < len(self.starts) else self.decoder.end

    @cached_property
    def called(self) -> list[int]:
        return sorted(set(self.decoder.call_targets()))

    def run(self) -> None:
        for start, end in self._without_data():
            pieces = self.decoder.sweep(start, end)
            for first, last, features in pieces or [(start, end, None)]:
                if features is not None and not self._open(features, first, last):
                    continue
                index = bisect_right(self.starts, first) - 1
                while index < len(self.starts) and self.starts[index] < last:
                    if features is not None and not self._open(features, first, last):
                        break
                    self._region(index, first, last)
                    index += 1

    def _without_data(self) -> Iterator[tuple[int, int]]:
        start = self.decoder.base
        for data in sorted(self.code.tables):
            if start <= data < self.decoder.end:
                yield start, data
                start = self._end_of(bisect_right(self.starts, data) - 1)
        yield start, self.decoder.end

    def _open(self, features: Features, first: int, last: int) -> set[str]:
        """Those that are still worth finding there. A use in TVM's own code is the one to name."""
        if not features:
            return set()
        known = self.found
        better = {f for f in features if f in known and not known[f].generated and f != TESTS_CPU}
        if better and not (first < self.generated.stop and self.generated.start < last):
            better = set()
        return better | (features - known.keys())

    def _region(self, index: int, first: int, last: int) -> None:
        start, end = self.starts[index], self._end_of(index)
        name = self.code.starts.get(start) or ""
        if name in self.unused or name.startswith(_ONLY_ON_ERRORS):
            return
        first, last = max(first, start), min(last, end)
        seeds = [start] if start in self.code.starts and start not in self.code.tables else []
        # TVM's parallel loops have no symbol and are not called by name, but its code is all code.
        generated = start in self.generated and self.code.data_is_marked
        if (pieces := self.decoder.sweep(first, last)) is None:
            if generated:
                ends = self.ends[bisect_right(self.ends, start) : bisect_left(self.ends, end - 1)]
                seeds += [at for at in ends if at & ~self.code.mode_bit not in self.code.pools]
            self._follow(seeds, everywhere=True, all_code=generated)
            return
        if generated:
            self.straight.add(start)
        features = NONE.union(*(features for *_, features in pieces))
        if not self._open(features, first, last):
            return
        if start not in self.straight and not self._follow(seeds):
            self.straight.add(start)
        if start not in self.straight and self._open(features, first, last):
            # What its own flow does not reach may be a function that no table lists.
            called = self.called
            if not self._follow(called[bisect_left(called, start) : bisect_left(called, last)]):
                self.straight.add(start)
        if start in self.straight and (wanted := self._open(features, first, last)):
            for step in self.decoder.run(first):
                if not wanted.isdisjoint(step.features):
                    self._note(step)
                    wanted -= step.features
                if not wanted or step.address >= last:
                    break

    def _follow(self, seeds: list[int], everywhere: bool = False, all_code: bool = False) -> bool:
        """Walk the flow, with `everywhere` into calls and with no limit. False if cut short."""
        todo, steps, switches = list(seeds), 0, all_code
        base, plain = self.decoder.base, ~self.code.mode_bit
        while todo:
            address, flow = todo.pop(), "next"
            if not base <= address < self.decoder.end or self.seen[address - base]:
                continue
            for step in self.decoder.run(address):
                at = step.address
                if self.seen[at - base] or (at != address and at & plain in self.edges):
                    break
                if at & plain in self.code.pools and flow not in ("next", "branch"):
                    break  # the call before it does not return
                self.seen[at - base], flow, steps = 1, step.flow, steps + 1
                if step.features:
                    self._note(step)
                if steps > MOST_STEPS and not everywhere:
                    return False
                target = step.target if everywhere or flow != "call" else None
                if target is not None and target & plain not in self.edges:
                    todo.append(target)
                switches |= flow == "table"  # any instruction may then be the start of a case
                if flow in ("jump", "table", "stop") and not switches:
                    break
        return True

    def _note(self, step: Step) -> None:
        for feature in self._open(step.features, step.address, step.address + 1):
            start = self.starts[bisect_right(self.starts, step.address) - 1]
            unnamed = f"the function at {start & ~self.code.mode_bit:#x}"
            self.found[feature] = InstructionUse(
                feature,
                self.code.starts.get(start) or unnamed,
                self.decoder.text(step.address),
                step.address in self.generated,
            )
