"""What fuzzing found: a damaged file gives a message that names it, never a crash or a traceback."""

import struct
import time
import tracemalloc
from functools import cache

import numpy as np
import openpyxl
import pytest
import scipy.io

from wccn_sgwsod.data.names import NameIndex
from wccn_sgwsod.data.tables import read_table
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.fileio import matlab
from wccn_sgwsod.proposals.importers import read_proposal_file


def overwrite(path, position, new):
    content = path.read_bytes()
    path.write_bytes(content[:position] + new + content[position + len(new) :])


# The eight bytes of a number's type and size, which crash SciPy; those of an array's class and flags.
@pytest.mark.parametrize("field", [struct.pack("<II", 9, 32), struct.pack("<II", 6, 0)], ids=["type", "class"])
def test_a_matlab_file_with_an_unknown_code_is_refused_and_the_next_is_read(tmp_path, capfd, monkeypatch, field):
    monkeypatch.setattr(matlab, "_IDLE_SECONDS", 0.2)
    monkeypatch.setattr(matlab, "_reader", cache(matlab._reader.__wrapped__))
    sound, damaged = tmp_path / "sound.mat", tmp_path / "damaged.mat"
    for path in (sound, damaged):
        scipy.io.savemat(path, {"boxes": np.array([[1.0, 1, 20, 20]])})
    overwrite(damaged, damaged.read_bytes().index(field), struct.pack("<I", 73))
    read_proposal_file(sound)
    time.sleep(0.8)  # the idle worker quits
    with pytest.raises(InputError, match=r"damaged\.mat"):
        read_proposal_file(damaged)
    assert read_proposal_file(sound).images[0].boxes.tolist() == [[1, 1, 20, 20]]
    assert not capfd.readouterr().err


@pytest.mark.parametrize("damage", ["encrypted", "unknown compression", "broken stream"])
def test_a_damaged_workbook_is_refused(tmp_path, damage):
    path, name = tmp_path / "tags.xlsx", b"xl/workbook.xml"
    openpyxl.Workbook().save(path)
    content = path.read_bytes()
    listing = content.rindex(name) - 46  # the file's entry in the archive's directory
    places = {
        "encrypted": listing + 8,
        "unknown compression": listing + 10,
        "broken stream": content.index(name) + len(name),
    }
    overwrite(path, places[damage], b"\x07")
    with pytest.raises(InputError, match=r"tags\.xlsx is not a readable Excel workbook"):
        read_table(path, NameIndex(["a.jpg"]))


@pytest.mark.parametrize(
    "opcode", [b"r\xff\xff\xff\x01", b"\x96" + struct.pack("<Q", 2**29)], ids=["memo", "bytearray"]
)
def test_a_few_bytes_of_a_pickle_cannot_fill_the_memory(tmp_path, opcode):
    (tmp_path / "boxes.pkl").write_bytes(b"\x80\x05K\x01" + opcode + b".")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"boxes\.pkl"):
            read_proposal_file(tmp_path / "boxes.pkl")
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
