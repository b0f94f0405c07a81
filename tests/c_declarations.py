"""Reads structures, constants and kernels' parameters from the C and CUDA sources, to compare Python's with them."""

import re

from tests.support import ROOT

SOURCES = {path.name: path for path in (ROOT / "cntklite").rglob("*") if path.suffix in (".c", ".h", ".cu", ".cuh")}


def code(path):
    """The file without comments, followed by the headers that it includes."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL)
    headers = [path.parent / name for name in re.findall(r'#include "(.+)"', text)]
    return text + "".join(code(header if header.exists() else SOURCES[header.name]) for header in headers)


def _body(text, name):
    without_methods = re.sub(r"__device__[^{;]*\{[^{}]*\}", "", text)
    found = re.search(rf"struct {name} \{{([^{{}}]*)\}}|typedef struct \{{([^{{}}]*)\}} {name};", without_methods)
    return found and (found[1] or found[2])


def _declared(text, declarations):
    for declaration in filter(str.strip, declarations):
        if function := re.search(r"\(\*(\w+)\)\(", declaration):
            yield "pointer", function[1]
            continue
        words = re.sub(r"\b(const|restrict)\b", "", declaration)
        kind, names = re.fullmatch(r"\s*((?:unsigned long long|unsigned char|\w+))\b(.*)", words, re.DOTALL).groups()
        for stars, name, length in re.findall(r"([* ]*)(\w+)(?:\[(\d+)\])?", names):
            for element in [f"{name}[{index}]" for index in range(int(length))] if length else [name]:
                if "*" in stars:
                    yield "pointer", element
                elif body := _body(text, kind):
                    yield from ((inner, f"{element}.{member}") for inner, member in _declared(text, body.split(";")))
                else:
                    yield kind, element


def fields(path, name):
    """The type and the name of each field of a structure, with arrays and inner structures spelt out."""
    text = code(path)
    return list(_declared(text, _body(text, name).split(";")))


def kernel_parameters(path):
    """The names of the parameters of each CUDA kernel in a file, with the fields of a structure in its place."""
    text = code(path)
    return {
        kernel: [name.split(".", 1)[-1] for _, name in _declared(text, parameters.split(","))]
        for kernel, parameters in re.findall(r"__global__ void (\w+)\(([^)]*)\)", text)
    }


def constant(path, name):
    """The value of an enum's member that is a sum of numbers."""
    return sum(map(int, re.search(rf"\b{name} = ([-\d +]+)[,}}]", code(path))[1].split("+")))
