"""Splitting and merging, in Python and through `taut limbs`."""

import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from taut import limbs
from taut.cli import main
from taut.errors import InputError


@pytest.mark.parametrize("planes", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("dtype", "count"), [("i1", 1), ("i2", 2), ("u2", 2), ("i4", 3), (">i4", 4), ("i8", 8), ("u8", 8)]
)
def test_integers_return_over_their_whole_range(dtype, count, planes):
    low = 0 if "u" in dtype else -(256**count) // 2
    high = low + 256**count - 1
    x = np.array([[low, low + 1, 0], [1, high - 1, high]], dtype).T
    split = limbs.split(x, count, planes)
    assert (split.planes.shape, split.planes.dtype) == ((count, 3, 2), planes)
    assert limbs.merge(split).tolist() == x.tolist()


def test_planes_are_the_bytes_most_significant_first():
    assert limbs.split(np.uint32(0x123456), 3, np.uint8).planes.tolist() == [0x12, 0x34, 0x56]
    assert limbs.split(-0x010000 + 0x8102, 3).planes.tolist() == [-1, 1, 2 - 128]
    assert limbs.merge(limbs.Limbs(np.uint8([[1], [2]]))).tolist() == [258]
    assert limbs.merge(limbs.Limbs(np.int8([[-1], [-128]]), exponent=-9)).tolist() == [-0.5]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["f2", "f4", "f8"]), st.integers(1, 8), st.sampled_from([None, 0, -1]), st.data())
def test_floats_keep_to_the_stated_bound(dtype, count, axis, data):
    x = data.draw(arrays(dtype, (3, 4), elements={"allow_nan": False, "allow_infinity": False}))
    split = limbs.split(x, count, axis=axis)
    error = np.abs(limbs.merge(split).astype(np.longdouble) - x)
    peak = np.abs(x).max({None: None, 0: 1, -1: 0}[axis], keepdims=True).astype(np.longdouble)
    assert (error <= split.error_bound).all() and (error <= 1.01 * 2.0 ** (1 - 8 * count) * peak).all()


def test_bytes_and_nibbles_return_bit_for_bit():
    x = np.uint32([0x7FC00001, 0xFF800000, 0x80000000, 1, 0x3F800000]).view(np.float32)
    split = limbs.split_bytes(x, np.uint8)
    assert split.planes[:, -1].tolist() == [0x3F, 0x80, 0, 0] and limbs.merge(split).tobytes() == x.tobytes()
    b, a = np.divmod(np.arange(256), 16)
    assert limbs.pack4(a, b).tolist() == list(range(256))
    assert np.array_equal(limbs.unpack4(limbs.pack4(a, b)), (a, b))


def test_what_does_not_fit_is_named_with_its_place():
    for bad in (2**23, -(2**23) - 1, np.nan, np.inf):
        with pytest.raises(InputError, match=rf"{bad} at index \[1, 0\]"):
            limbs.split([[0], [bad]], 3)
    with pytest.raises(InputError, match=r"b has 16 at index \[1\]"):
        limbs.pack4([0, 0], [15, 16])
    with pytest.raises(InputError, match="int8 cannot hold"):
        limbs.merge(limbs.Limbs(np.int8([[5], [0]]), np.int8))


@pytest.fixture
def taut(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command):
        with pytest.raises(SystemExit) as exit:
            main(["limbs", *command.split()])
        return exit.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("container", "endian", "channels"),
    [("WAV", "FILE", 1), ("WAVEX", "FILE", 6), ("RF64", "FILE", 2), ("WAV", "BIG", 3)],
)
@pytest.mark.parametrize(
    ("subtype", "count"), [("PCM_U8", 1), ("PCM_16", 2), ("PCM_24", 3), ("PCM_32", 4), ("FLOAT", 4)]
)
def test_recordings_return_byte_for_byte(taut, container, endian, channels, subtype, count):
    signal = np.random.default_rng(0).integers(-(2**23), 2**23, (101, channels)).squeeze() / 2**23
    signal[:2].T[...] = (-1, 1)
    soundfile.write("in.wav", signal, 96000, subtype, endian, container)
    assert taut(f"split in.wav -o limbs.npz --count {count}") == (0, "")
    planes = np.load("limbs.npz")["planes"]
    assert (planes.dtype, planes.shape) == (np.int8, (count, *signal.shape))
    if subtype != "FLOAT":
        assert np.array_equal(limbs.merge(planes), soundfile.read("in.wav", dtype="int32")[0] >> 32 - 8 * count)
    assert taut("merge limbs.npz -o out.wav") == (0, "")
    assert Path("out.wav").read_bytes() == Path("in.wav").read_bytes()


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_a_streamed_recording_with_an_odd_chunk_is_read_to_its_end(taut, size):
    chunks = struct.pack("<4sIHHIIHH4sI4s4sI", b"fmt ", 16, 1, 1, 8000, 16000, 2, 16, b"LIST", 3, b"abc", b"data", size)
    Path("in.wav").write_bytes(struct.pack("<4sI4s", b"RIFF", size, b"WAVE") + chunks + struct.pack("<2h", -32768, 5))
    assert taut("split in.wav -o limbs.npz") == taut("merge limbs.npz -o out.npy") == (0, "")
    assert np.load("out.npy").tolist() == [-32768, 5]


def test_format_1_still_reads(taut):
    np.savez("old.npz", format=1, planes=np.int8([[1], [0]]), dtype="float32", exponent=-8, raw=False)
    assert taut("merge old.npz -o x.npy") == taut("split x.npy -o new.npz --bytes") == (0, "")
    assert taut("merge new.npz -o y.npy") == (0, "") and np.load("y.npy").tolist() == [1.5]


def test_bad_files_are_refused_and_leave_the_output_whole(taut):
    soundfile.write("wide.wav", [0.0, 0.5] * 20, 8000, "PCM_24")
    soundfile.write("law.wav", [0.5], 8000, "ULAW")
    Path("short.wav").write_bytes(Path("wide.wav").read_bytes()[:-9])
    Path("text.npy").write_text("hello")
    Path("out.npz").write_text("earlier")
    problems = {"wide": "index [1]", "law": "Save it as", "short": "cut short", "absent": "No such file"}
    for name, problem in problems.items():
        code, error = taut(f"split {name}.wav -o out.npz --count 2")
        assert code == 2 and f"{name}.wav" in error and problem in error
    assert "not a NumPy file" in taut("split text.npy -o out.npz")[1]
    assert "not a NumPy file" in taut("merge out.npz -o x.npy")[1]
    assert Path("out.npz").read_text() == "earlier"
