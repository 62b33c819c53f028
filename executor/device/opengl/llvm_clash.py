"""Keeps Mesa's LLVM apart from the one in Triton, which comes with PyTorch.

Mesa loads its driver, and so its LLVM, among the process's global symbols. A library that is loaded later and exports
another version of LLVM has its own calls bound to Mesa's, and crashes. One that is loaded earlier is safe.
"""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

# A function of LLVM's C interface, and `llvm::cl::Option::addArgument`, which every build with options has.
_LLVM_SYMBOLS = ("LLVMContextCreate", "_ZN4llvm2cl6Option11addArgumentEv")


@cache
def load_triton_first() -> None:
    """Only its library, where it is installed. torchvision imports it at a moment that no user chooses."""
    if sys.platform != "linux" or any(hasattr(ctypes.CDLL(None), name) for name in _LLVM_SYMBOLS):
        return  # an application's own context may have come first, and then it is too late
    spec = PathFinder.find_spec("triton")
    for folder in (spec and spec.submodule_search_locations) or ():
        with suppress(OSError):
            ctypes.CDLL(str(Path(folder, "_C", "libtriton.so")))
