"""What fuzzing found: a damaged file gives a message that names it, never a crash or a traceback."""

import struct

import numpy as np
import openpyxl
import pytest
import scipy.io

from wccn_sgwsod.data.names import NameIndex
from wccn_sgwsod.data.tables import read_table
from wccn_sgwsod.errors import InputError
from wccn_sgwsod.proposals.importers import read_proposal_file


def overwrite(path, position, new):
    content = path.read_bytes()
    path.write_bytes(content[:position] + new + content[position + len(new) :])


def test_a_matlab_file_that_crashes_scipy_is_refused_and_the_next_is_read(tmp_path):
    sound, damaged = tmp_path / "sound.mat", tmp_path / "damaged.mat"
    for path in (sound, damaged):
        scipy.io.savemat(path, {"boxes": np.array([[1.0, 1, 20, 20]])})
    eight_byte_floats = struct.pack("<II", 9, 32)
    overwrite(damaged, damaged.read_bytes().index(eight_byte_floats), struct.pack("<I", 73))  # no such type
    with pytest.raises(InputError, match=r"damaged\.mat"):
        read_proposal_file(damaged)
    assert read_proposal_file(sound).images[0].boxes.tolist() == [[1, 1, 20, 20]]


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
