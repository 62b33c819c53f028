"""Writes Open Image Denoise's tensor archives, for tests that need a weights file."""

import struct

HEADER_SIZE = 12


def tza_bytes(tensors):
    """The archive of a dictionary of float16 or float32 arrays, each of rank 1 or 4."""
    data, table = b"", struct.pack("<I", len(tensors))
    for name, tensor in tensors.items():
        table += struct.pack("<H", len(name.encode())) + name.encode()
        table += struct.pack(f"<B{tensor.ndim}I", tensor.ndim, *tensor.shape)
        table += {1: b"x", 4: b"oihw"}[tensor.ndim] + {2: b"h", 4: b"f"}[tensor.itemsize]
        table += struct.pack("<Q", HEADER_SIZE + len(data))
        data += tensor.tobytes()
    return struct.pack("<HBBQ", 0x41D7, 2, 0, HEADER_SIZE + len(data)) + data + table
