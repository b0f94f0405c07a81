"""What the command changes in a process of its own, so that it starts and ends sooner. Import this before NumPy."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec, module_from_spec


@contextmanager
def starting_up() -> Iterator[None]:
    """A context for the command's first imports."""
    # NumPy's BLAS threads would spin for 2^28 cycles after they start, on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # The grammars need only pyparsing.core. The package would take as long again to add helpers for tests and HTML.
    defer_package("pyparsing")
    # Frozen objects are left out of all searches for garbage. What imports make stays alive, and at exit none matters.
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def defer_package(name: str) -> None:
    """Lets a package's modules be imported without its __init__.py, which runs when a name from it is first needed."""
    if name in sys.modules or not (spec := find_spec(name)):
        return
    package = sys.modules[name] = module_from_spec(spec)

    def finish_import(attribute: str) -> object:
        del vars(package)["__getattr__"]
        assert spec.loader
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = finish_import
