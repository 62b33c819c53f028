"""Intel's own library as an oracle. OIDN_LIBRARY names libOpenImageDenoise, where the system does not find it.

It runs in a process of its own, and is loaded there before NumPy, whose C++ runtime may be too old for it.
"""

import ctypes
import ctypes.util
import os
import subprocess
import sys
import tempfile
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

LIBRARY = os.environ.get("OIDN_LIBRARY") or ctypes.util.find_library("OpenImageDenoise")
_CPU, _FLOAT3 = 1, 3


def intel_denoise(weights, images, *, hdr=False, srgb=False):
    """`images` maps "color", "albedo" and "normal" to float [height, width, 3] arrays."""
    import numpy as np

    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "in.npz"), **images)
        flags = [name for name, value in (("hdr", hdr), ("srgb", srgb)) if value]
        subprocess.run([sys.executable, __file__, weights, folder, *flags], check=True)
        return np.load(Path(folder, "out.npy"))


def _main(weights, folder, *flags):
    library = ctypes.CDLL(LIBRARY)
    import numpy as np

    def call(name, *arguments, result=None):
        function = getattr(library, f"oidn{name}")
        function.restype = result
        return function(*arguments)

    device = c_void_p(call("NewDevice", c_int(_CPU), result=c_void_p))
    call("CommitDevice", device)
    task = c_void_p(call("NewFilter", device, b"RT", result=c_void_p))
    images = {name: np.ascontiguousarray(image, np.float32) for name, image in np.load(Path(folder, "in.npz")).items()}
    images["output"] = np.zeros_like(images["color"])
    for name, image in images.items():
        layout = map(c_size_t, (image.shape[1], image.shape[0], 0, 0, 0))
        call("SetSharedFilterImage", task, name.encode(), c_void_p(image.ctypes.data), c_int(_FLOAT3), *layout)
    content = Path(weights).read_bytes()
    call("SetSharedFilterData", task, b"weights", content, c_size_t(len(content)))
    for flag in flags:
        call("SetFilterBool", task, flag.encode(), c_bool(True))
    call("CommitFilter", task)
    call("ExecuteFilter", task)
    message = c_char_p()
    if call("GetDeviceError", device, ctypes.byref(message), result=c_int):
        sys.exit(message.value.decode())
    np.save(Path(folder, "out.npy"), images["output"])


if __name__ == "__main__":
    _main(*sys.argv[1:])
