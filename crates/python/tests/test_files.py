"""The reader and the writer, against gguf-py."""

import json
import os
from pathlib import Path

import gguf
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blockquant as bq

FROM_GGUF_PY = Path(__file__).parents[2] / "gguf/tests/fixtures/little.gguf"


def test_a_file_from_gguf_py_is_read_and_written_back_unchanged(tmp_path):
    with bq.Reader(FROM_GGUF_PY) as reader:
        theirs = gguf.GGUFReader(FROM_GGUF_PY).tensors
        assert list(reader.tensors) == [tensor.name for tensor in theirs]
        for tensor in theirs:
            assert_array_equal(reader.tensors[tensor.name].read(), tensor.data, strict=True)
        bq.write_gguf(tmp_path / "copy.gguf", reader.metadata, reader.tensors)
    assert (tmp_path / "copy.gguf").read_bytes() == FROM_GGUF_PY.read_bytes()


def test_gguf_py_reads_what_is_written(tmp_path, rng):
    x = rng.standard_normal((4, 3, 256), "f4")
    metadata = {"a": 1, "b": -1, "c": 1 << 40, "d": 0.5, "e": True, "f": "é", "g": [1, 2], "h": ["x", ""]}
    metadata |= {"i": np.uint8(3), "j": np.float64(0.1), "k": np.array([1, 2], "u2"), "l": [1, 0.5]}
    tensors = {
        "q": (bq.quantize(x, "Q6_K"), "q6_k"),
        "half": x.astype("f2").T,
        "ids": np.arange(3, dtype="i4"),
    }
    bq.write_gguf(tmp_path / "m.gguf", metadata, tensors)

    theirs = gguf.GGUFReader(tmp_path / "m.gguf")
    kinds = [
        "UINT32",
        "INT32",
        "UINT64",
        "FLOAT32",
        "BOOL",
        "STRING",
        "INT32",
        "STRING",
        "UINT8",
        "FLOAT64",
        "UINT16",
        "FLOAT32",
    ]
    assert [theirs.fields[key].types[-1].name for key in metadata] == kinds
    ours = bq.Reader(tmp_path / "m.gguf").metadata
    for key, value in metadata.items():
        assert_array_equal(theirs.fields[key].contents(), value)
        assert_array_equal(ours[key], value)
    assert json.dumps([ours[key] for key in "bij"]) == "[-1, 3, 0.1]"
    assert [list(tensor.shape) for tensor in theirs.tensors] == [[256, 3, 4], [4, 3, 256], [3]]
    assert_array_equal(theirs.tensors[0].data, tensors["q"][0])
    assert_array_equal(theirs.tensors[1].data, tensors["half"])


def test_rows_and_maps_of_a_model_in_shards(tmp_path, checkpoint):
    bq.quantize_model(checkpoint, tmp_path / "whole.gguf", "Q8_0")
    first = bq.quantize_model(checkpoint, tmp_path / "s.gguf", "Q8_0", split_max_size="20K")["outputs"][0]
    with bq.Reader(first) as reader:
        assert list(reader.tensors) == list(bq.Reader(tmp_path / "whole.gguf").tensors)
        assert "split.count" not in reader.metadata
        tensor = reader.tensors["blk.1.ffn_up.weight"]
        whole, mapped = bq.Reader(tmp_path / "whole.gguf").tensors[tensor.name].dequantize(), tensor.map()
        for start, stop in [(2, 5), (-3, None), (None, 10**9), (5, 2)]:
            assert_array_equal(tensor.dequantize(start, stop), whole[start:stop])
    assert_array_equal(bq.dequantize(mapped, tensor.qtype), whole)
    assert not mapped.flags.writeable and tensor.nbytes == mapped.nbytes
    with pytest.raises(ValueError, match="closed"):
        tensor.read()


def test_a_failed_writer_leaves_the_old_file(tmp_path):
    path, row = tmp_path / "m.gguf", np.ones(4, "f4")
    path.write_text("old")
    for writes, words in [
        ([], "not complete"),
        ([("a", row), ("a", row)], "has been written"),
        ([("b", row)], "not declared"),
        ([("a", row[:2])], r"\(2,\)"),
        ([("a", row.view("i4"))], "int32"),
    ]:
        with pytest.raises(ValueError, match=words), bq.Writer(path, {}, {"a": ((4,), "F32")}) as writer:
            for name, data in writes:
                writer.write(name, data)
        assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    for metadata, error in [
        ({"a": None}, TypeError),
        ({"a": [1, "b"]}, TypeError),
        ({"a": 1e99}, ValueError),
    ]:
        with pytest.raises(error, match="'a'"):
            bq.write_gguf(path, metadata, {})


def test_bad_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        bq.Reader(tmp_path / "absent.gguf")
    assert "absent.gguf" in str(raised.value)
    path = tmp_path / "m.gguf"
    bq.write_gguf(path, {}, {"a": np.ones(1 << 12)})
    tensor = bq.Reader(path).tensors["a"]
    path.write_bytes(path.read_bytes()[:200])
    for call in (tensor.read, tensor.map):
        with pytest.raises(OSError, match="truncated"):
            call()
    with pytest.raises(ValueError, match="m.gguf.*truncated"):
        bq.Reader(path)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_writer_survives_a_fork_and_a_second_close_and_warns_of_none(tmp_path):
    with bq.Writer(tmp_path / "m.gguf", {"a": b"\xff", "b": np.ones(2, ">u8")}, {}) as writer:
        if hasattr(os, "fork"):
            if not (child := os.fork()):
                writer.__exit__(SystemExit)
                os._exit(0)
            os.waitpid(child, 0)
        writer.close()
    metadata = bq.Reader(tmp_path / "m.gguf").metadata
    assert (metadata["a"], metadata["b"].dtype) == ("\udcff", "u8")
    with pytest.warns(RuntimeWarning, match="not closed"):
        bq.Writer(tmp_path / "other.gguf", {}, {})
