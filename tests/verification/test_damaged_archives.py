import io
import zipfile

import numpy as np
import pytest

import tfcompile_py
from tfcompile_py.artifacts import artifact
from tfcompile_py.ir import storage
from tfcompile_py.runtime import array_files


def damaged(name, content, method):
    """The archive with each of its bytes flipped in turn."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, content)
    data = buffer.getvalue()
    return [data[:place] + bytes([data[place] ^ 0xFF]) + data[place + 1 :] for place in range(len(data))]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
def test_damage_anywhere_is_harmless_or_named(method, tmp_path):
    values, path, refused = np.arange(20.0), tmp_path / "inputs.npz", 0
    for data in damaged("x.npy", array_files.npy_bytes(values), method):
        path.write_bytes(data)
        try:
            assert all(np.array_equal(array, values) for array in array_files.read_arrays(path).values())
        except tfcompile_py.InputError as error:
            refused += "inputs.npz is not a whole" in str(error)
    assert refused > 100
    for data in damaged("program.json", "{}" + " " * 99, method):
        with pytest.raises(tfcompile_py.Error, match="damaged"):
            storage.from_bytes(data)
    with pytest.raises(tfcompile_py.Error, match=r"m\.program\.zip is damaged"):
        artifact._unpack(damaged("routine0", b"x" * 99, method)[40], "m.program.zip")
