import errno
import json
import os
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

from nnboost._utils import files
from nnboost.errors import NNBoostError

HEADER = {"names": ["é", 'a"b'], "zeros": "0" * 64, "rate": 0.1}
ARRAYS = {
    "transposed": np.arange(6.0).reshape(2, 3).T,
    "scalar": np.array(3, np.int8),
    "empty": np.empty((0, 4), np.float32),
    "flags": np.array([True, False]),
}
PACKED = files.pack("model", HEADER, ARRAYS)


def test_what_is_packed_comes_back():
    header, arrays = files.unpack("model", PACKED)
    assert header == HEADER
    assert arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_the_file_is_plain_safetensors_with_one_key(tmp_path):
    files.write_atomically(tmp_path / "m", PACKED)
    with safetensors.safe_open(tmp_path / "m", "numpy") as file:
        assert list(file.metadata()) == ["nnboost"]
        assert json.loads(file.metadata()["nnboost"])["header"] == HEADER


def test_equal_contents_give_equal_bytes():
    assert files.pack("model", HEADER, dict(reversed(ARRAYS.items()))) == PACKED


def test_a_header_too_long_for_metadata_comes_back(monkeypatch):
    monkeypatch.setattr(files, "_LONGEST_INLINE_HEADER", 10)
    packed = files.pack("model", HEADER, ARRAYS)
    assert packed != PACKED
    header, arrays = files.unpack("model", packed)
    assert (header, arrays.keys()) == (HEADER, ARRAYS.keys())


def test_every_truncation_is_named():
    for size in range(len(PACKED)):
        with pytest.raises(NNBoostError, match="truncated"):
            files.unpack("model", PACKED[:size])


def test_every_changed_byte_is_noticed():
    random = np.random.default_rng(0)
    for position in range(len(PACKED)):
        changed = bytearray(PACKED)
        changed[position] ^= int(random.integers(1, 256))
        with pytest.raises(NNBoostError):
            files.unpack("model", bytes(changed))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PACKED[:-1] + b"\x07", "altered"),
        (PACKED + b"\n", "altered"),
        (PACKED.replace(b"0.1", b"0.2"), "altered"),
        (PACKED.replace(b'format\\":3', b'format\\":9'), "newer"),
        (b"tree\nversion=v4\nnum_class=1\n", "not an nnboost model"),
        (safetensors.numpy.save({"a": np.ones(2)}), "not an nnboost model"),
        (files.pack("Dataset", {}, {}), "but a Dataset file"),
    ],
    ids=["array", "tail", "header", "newer", "lightgbm", "safetensors", "kind"],
)
def test_the_error_says_what_is_wrong(content, cause):
    with pytest.raises(NNBoostError, match=cause):
        files.unpack("model", content)


def test_a_false_size_is_not_allocated():
    end = 8 + int.from_bytes(PACKED[:8], "little")
    index = json.loads(PACKED[8:end])
    index["flags"] |= {"shape": [1 << 30], "data_offsets": [0, 1 << 30]}
    text = json.dumps(index).encode()
    tracemalloc.start()
    for content in (len(text).to_bytes(8, "little") + text, b"\0\0\0\x40\0\0\0\0" + PACKED[8:]):
        with pytest.raises(NNBoostError, match="truncated"):
            files.unpack("model", content)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_write_leaves_the_previous_file(tmp_path, monkeypatch, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match=r"No space.*model"):
        files.write_atomically(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    files.write_atomically(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return path.stat().st_mode & 0o777


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_file_is_private_while_it_replaces_another(tmp_path, mode):
    path = tmp_path / "model"
    files.write_atomically(path, b"old")
    assert mode_of(path) == 0o644
    path.chmod(mode)
    os.utime(path, (0, 0))
    with files.replacing(path):
        assert [mode_of(each) for each in tmp_path.iterdir() if each != path] == [0o600]
    assert mode_of(path) == mode
    assert path.stat().st_mtime > 0


@pytest.mark.parametrize("may_change_group", [True, False])
def test_the_rights_of_a_group_do_not_pass_to_another(tmp_path, monkeypatch, may_change_group):
    def refuse(*_):
        raise PermissionError

    path = tmp_path / "model"
    path.write_bytes(b"old")
    path.chmod(0o640)
    own = path.stat().st_gid
    group = next((each for each in os.getgroups() if each != own), own + 1)
    try:
        os.chown(path, -1, group)
    except OSError:
        pytest.skip("needs a user who is in two groups")
    if not may_change_group:
        monkeypatch.setattr(os, "chown", refuse)
    files.write_atomically(path, b"new")
    expected = (group, 0o640) if may_change_group else (own, 0o600)
    assert (path.stat().st_gid, mode_of(path)) == expected
