import struct

import numpy as np
import pytest
from tza_files import HEADER_SIZE, tza_bytes

from texelrt.glsl.errors import ModelError
from texelrt.models import tza

TENSORS = {
    "first": np.arange(18, dtype=np.float16).reshape(2, 1, 3, 3),
    "other": np.array([0.5, -2], np.float32),
}
ARCHIVE = tza_bytes(TENSORS)


def test_reads_both_types_as_float32(tmp_path):
    path = tmp_path / "weights.tza"
    path.write_bytes(ARCHIVE)
    tensors = tza.read(path)
    assert tensors.keys() == TENSORS.keys()
    for name, expected in TENSORS.items():
        np.testing.assert_array_equal(tensors[name], expected.astype(np.float32), strict=True)


DAMAGE = {
    "magic number": b"PK" + ARCHIVE[2:],
    "version is 3.0": ARCHIVE[:2] + b"\x03" + ARCHIVE[3:],
    "describes bytes up to": ARCHIVE[:4] + b"\xff" * 8 + ARCHIVE[HEADER_SIZE:],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "no tensors": tza_bytes({}),
    "same name": ARCHIVE.replace(b"other", b"first"),
    "not UTF-8": ARCHIVE.replace(b"other", b"oth\xff\xff"),
    "unknown layout": ARCHIVE.replace(b"oihw", b"hwio"),
    "unknown type": ARCHIVE.replace(b"oihwh", b"oihwd"),
    "is empty": tza_bytes({"bias": np.zeros(0, np.float32)}),
    "past the end": ARCHIVE.replace(struct.pack("<4I", 2, 1, 3, 3), b"\xff" * 16),
    "header overlaps": ARCHIVE[:-8] + struct.pack("<Q", 4),
    "'first' overlaps tensor 'other'": ARCHIVE[:-8] + struct.pack("<Q", HEADER_SIZE + 2),
    "NaN or infinity": tza_bytes({"bias": np.array([1, np.inf], np.float16)}),
}


@pytest.mark.parametrize("reason", DAMAGE)
def test_damage_is_explained_with_the_name_of_the_file(tmp_path, reason):
    path = tmp_path / "broken.tza"
    path.write_bytes(DAMAGE[reason])
    with pytest.raises(ModelError, match=rf"broken\.tza is not a valid \.tza file: .*{reason}"):
        tza.read(path)


def test_a_missing_file_is_a_model_error(tmp_path):
    with pytest.raises(ModelError, match=r"cannot read .*absent\.tza"):
        tza.read(tmp_path / "absent.tza")


def test_every_truncation_is_refused():
    for length in range(len(ARCHIVE)):
        with pytest.raises(ModelError):
            tza.parse(ARCHIVE[:length])


@pytest.mark.filterwarnings("error")
def test_every_change_of_one_byte_is_refused_or_gives_finite_tensors():
    """The format has no checksum, so a changed weight or name cannot be noticed."""
    for position in range(len(ARCHIVE)):
        for value in range(256):
            try:
                tensors = tza.parse(ARCHIVE[:position] + bytes([value]) + ARCHIVE[position + 1 :])
            except ModelError:
                continue
            assert all(np.isfinite(tensor).all() for tensor in tensors.values())
