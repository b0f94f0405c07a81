"""Reads a kernel's machine code, as the real NVRTC compiles it for an H100 and NVIDIA's disassembler shows it."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import toolkit
from count_driver import compile_kernel

from cntklite.backends.cuda.compiler import Compiler

ARCHITECTURE = "sm_90"
_LABEL = re.compile(r"(\.L_x_\d+):")
_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)(.*)")
_FLOATS_IN_A_STORE = {"64": 2, "128": 4}

Code = list[str]  # the name of each instruction, such as STG.E.128


def multiply_adds(code: Code) -> int:
    return sum(name.startswith("FFMA") for name in code)


def stored_floats(code: Code) -> int:
    return sum(_FLOATS_IN_A_STORE.get(name.split(".")[-1], 1) for name in code if name.startswith("STG"))


class Kernel(NamedTuple):
    code: Code
    loops: list[Code]
    registers: int
    stack_bytes: int  # spilled registers, and arrays that did not fit in registers

    def main_loop(self, work: Callable[[Code], int]) -> Code:
        """Returns the shortest loop that does over half as much work as the busiest, or all the code if none does any.

        Every instruction in it counts once, whether or not a branch skips it.
        """
        most = max(map(work, self.loops), default=0)
        return min((loop for loop in self.loops if 2 * work(loop) > most), key=len, default=self.code)


def _resource(listing: str, attribute: str, name: str) -> int:
    entries = (entry for entry in listing.split("nvinfo : EIATTR_") if entry.startswith(attribute))
    (value,) = re.findall(rf"index@\({name}\)\s.*?\.word\s+(0x\w+)", "".join(entries), re.DOTALL)
    return int(value, 16)


def disassemble(source: str, name: str) -> Kernel:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compile_kernel(Compiler(ARCHITECTURE), source, "float"))
        file.flush()
        listing = subprocess.check_output([toolkit.disassembler(), file.name], text=True)
    text = listing.partition(f"\n.text.{name}:\n")[2].partition("\n//----")[0]
    code, loops, labels = [], [], {}
    for line in text.splitlines():
        if label := _LABEL.match(line):
            labels[label[1]] = len(code)
        elif (instruction := _INSTRUCTION.match(line)) and instruction[1] != "NOP":
            code.append(instruction[1])
            target = re.search(r"\.L_x_\d+", instruction[2])
            if instruction[1].startswith("BRA") and target and target[0] in labels:  # a branch backwards
                loops.append(code[labels[target[0]] :])
    return Kernel(code, loops, _resource(listing, "REGCOUNT", name), _resource(listing, "FRAME_SIZE", name))
