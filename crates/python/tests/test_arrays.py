"""The kernels, against gguf-py and NumPy."""

import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blockquant as bq

Type = gguf.GGMLQuantizationType
SHARED = [kind for kind in Type if kind.name in bq.formats() and kind.name not in ("Q8_1", "Q8_K")]


@pytest.mark.parametrize("kind", SHARED, ids=lambda kind: kind.name)
def test_gguf_py_decodes_our_blocks_as_we_do(kind, rng):
    x = rng.standard_normal((2, 3, 512), "f4")
    blocks = bq.quantize(x, kind)
    assert bq.block_size(kind) == gguf.GGML_QUANT_SIZES[kind]
    try:
        expected = gguf.dequantize(blocks, kind)
    except NotImplementedError:
        pytest.skip("gguf-py has no decoder")
    assert_array_equal(bq.dequantize(blocks, kind), expected, strict=True)


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "TQ1_0"])
def test_the_ggml_search_gives_gguf_pys_arrays(name, rng):
    x = rng.standard_normal((5, 256), "f4")
    assert_array_equal(bq.quantize(x, name.lower(), search="ggml"), gguf.quantize(x, Type[name]), strict=True)


def test_every_form_of_an_array_gives_the_same(rng):
    x = rng.integers(-100, 100, (6, 256)).astype("f4")
    frozen = np.frombuffer(b"-" + x.tobytes(), "f4", offset=1).reshape(x.shape)
    forms = [np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], x[::-1].copy()[::-1], frozen, x.tolist()]
    forms += [x.astype(dtype) for dtype in ("f2", "f8", ">f4", "i4", ml_dtypes.bfloat16)]
    blocks = bq.quantize(x, "Q4_K")
    weights = bq.QuantizedMatrix(blocks, "Q4_K")
    for form in forms:
        assert_array_equal(bq.quantize(form, "Q4_K"), blocks)
        assert_array_equal(weights.matmul(form), weights.matmul(x))
    assert_array_equal(bq.dequantize(np.asfortranarray(blocks), "Q4_K"), bq.dequantize(blocks, 12))
    assert bq.dequantize(bq.quantize(x[:0], "Q4_K", imatrix=x[0] ** 2), "Q4_K").shape == (0, 256)
    assert bq.quantize(x[0], "Q8_0").shape == (272,)


def test_torch_tensors_are_taken(rng, tmp_path):
    torch = pytest.importorskip("torch")
    x = rng.integers(-100, 100, (256, 256)).astype("f4")
    blocks = bq.quantize(x, "Q4_K")
    weights = bq.QuantizedMatrix(torch.from_numpy(blocks), "Q4_K")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        tensor = torch.nn.Parameter(torch.from_numpy(x).to(dtype))
        assert_array_equal(bq.quantize(tensor, "Q4_K"), blocks)
        assert_array_equal(bq.quantize(tensor.T.contiguous().T, "Q4_K"), blocks)
        assert_array_equal(weights.matmul(tensor), weights.matmul(x))
        assert_array_equal(bq.permute(tensor), x.T)
        bq.write_gguf(tmp_path / "t.gguf", {}, {"t": tensor})
        assert_array_equal(bq.Reader(tmp_path / "t.gguf").tensors["t"].dequantize(), x)
    with pytest.raises(TypeError, match="meta"):
        bq.quantize(torch.empty(256, device="meta"), "Q4_K")


@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16])
def test_contiguous_input_is_not_copied(dtype, tmp_path):
    x = np.memmap(tmp_path / "x", dtype, "w+", shape=(1024, 1024))
    blocks = np.memmap(tmp_path / "blocks", "u1", "w+", shape=(1024, 576))
    out = np.empty(x.shape, "f4")
    tracemalloc.start()
    bq.quantize(x, "Q4_0")
    assert bq.dequantize(blocks, "Q4_0", out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert blocks.nbytes <= peak < 1.1 * blocks.nbytes
    weights = bq.QuantizedMatrix(blocks, "Q4_0")
    blocks[:] = bq.quantize(np.ones(x.shape), "Q4_0")
    assert not weights.prepared and weights.matmul(np.ones(1024))[0] == 1024


def test_large_results_keep_their_memory_while_any_view_lives():
    def filled(value):
        return bq.dequantize(np.full((2048, 2048), value, "f2"), "F16")

    views = [filled(value)[5:].T for value in range(3)]
    for value in range(3, 9):
        assert (filled(value) == value).all()
    views[0] += 0
    assert all((view == value).all() for value, view in enumerate(views))


def test_each_expert_has_its_own_importance(rng):
    x, importance = rng.standard_normal((3, 4, 256), "f4"), rng.random((3, 256)) ** 8
    blocks = bq.quantize(x, "Q3_K", imatrix=importance)
    assert_array_equal(blocks, [bq.quantize(x[n], "Q3_K", importance[n]) for n in range(3)])
    weighted, plain = (bq.dequantize(q, "Q3_K") - x for q in (blocks, bq.quantize(x, "Q3_K")))
    assert (weighted**2 * importance[:, None]).sum() < (plain**2 * importance[:, None]).sum()
    x[2, 1, 9] = np.nan
    with pytest.raises(ValueError, match="row 9, column 9 is NaN"):
        bq.quantize(x, "Q3_K", importance)


@pytest.mark.parametrize("name", bq.formats())
def test_products_are_those_of_the_decoded_weights(name, rng):
    blocks = bq.quantize(rng.standard_normal((37, 512), "f4"), name)
    a = rng.standard_normal((2, 5, 512), "f4")
    expected = a.astype("f8") @ bq.dequantize(blocks, name).T
    prepared, in_place = (bq.QuantizedMatrix(blocks, name, prepare) for prepare in (None, False))
    assert prepared.prepared and (prepared.shape, prepared.qtype) == ((37, 512), name)
    assert_allclose(prepared.matmul(a), expected, atol=1e-3)
    assert_allclose(prepared.matmul(a, activations="int8"), expected, atol=1.5)
    assert_array_equal(in_place.matmul(a, out=np.empty((2, 5, 37), "f4")), prepared.matmul(a))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ml_dtypes.bfloat16])
def test_dense_products_are_numpys(dtype, rng):
    a, b = rng.integers(-2, 3, (3, 1, 9, 40)), rng.integers(-2, 3, (2, 7, 40)).swapaxes(1, 2)
    assert_array_equal(bq.matmul(a.astype(dtype), b.astype(dtype)), (a @ b).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8", "c8", "c16"])
def test_permutations_are_numpys(dtype, rng):
    x = rng.integers(0, 200, (3, 70, 130)).astype(dtype)
    for view, axes in [
        (x, (2, 0, -2)),
        (x, None),
        (x[::-1, ::3], (0, 2, 1)),
        (x[:0], None),
        (x[0, 0, 0], None),
    ]:
        assert_array_equal(bq.permute(view, axes), np.transpose(view, axes), strict=True)


X, BLOCKS = np.ones((2, 256), "f4"), np.zeros((2, 144), "u1")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: bq.quantize(X[:, :100], "Q4_K"), ValueError, "100 values .* blocks of 256"),
        (lambda: bq.quantize(X.reshape(4, 128), "Q4_K"), ValueError, "128 values"),
        (lambda: bq.quantize(X, "Q4_K_M"), ValueError, "unknown format"),
        (lambda: bq.quantize(X, gguf.LlamaFileType.MOSTLY_Q8_0), ValueError, "unknown format"),
        (lambda: bq.quantize(X, None), TypeError, "a type is a name"),
        (lambda: bq.quantize(X, "I32"), ValueError, "no kernels"),
        (lambda: bq.quantize(X, "Q4_K", search="fast"), ValueError, "unknown search"),
        (lambda: bq.quantize(X, "Q4_K", imatrix=X[0, :128]), ValueError, "imatrix"),
        (lambda: bq.quantize(X, "Q4_K", imatrix=-X[0]), ValueError, "importance"),
        (lambda: bq.quantize(X * 1e5, "F16"), ValueError, "row 0, column 0 .* too large"),
        (lambda: bq.quantize(1.0, "F16"), ValueError, "axis"),
        (lambda: bq.quantize(X * 1j, "Q4_K"), TypeError, "real"),
        (lambda: bq.quantize(None, "Q4_K"), TypeError, "NoneType"),
        (lambda: bq.dequantize(X, "Q4_K"), TypeError, "uint8"),
        (lambda: bq.dequantize(BLOCKS, "Q8_0"), ValueError, "144 bytes"),
        (lambda: bq.dequantize(BLOCKS, "Q4_K", out=X.T.copy()), ValueError, "shape"),
        (lambda: bq.dequantize(BLOCKS, "Q4_K", out=X.astype("f8")), TypeError, "float32"),
        (lambda: bq.dequantize(BLOCKS, "Q4_K", out=np.broadcast_to(X, X.shape)), ValueError, "writable"),
        (lambda: bq.dequantize(X, "F32", out=X), ValueError, "shares memory"),
        (lambda: bq.QuantizedMatrix(BLOCKS[0], "Q4_K"), ValueError, "two axes"),
        (lambda: bq.QuantizedMatrix(BLOCKS, "Q4_K").matmul(X.T), ValueError, "last axis"),
        (lambda: bq.QuantizedMatrix(BLOCKS, "Q4_K").matmul(X, "int4"), ValueError, "int4"),
        (lambda: bq.matmul(X, X), ValueError, "do not match"),
        (lambda: bq.matmul(X, X.T.astype("f8")), TypeError, "differ"),
        (
            lambda: bq.matmul(
                np.broadcast_to(X[:1, :1], (1 << 28, 1)), np.broadcast_to(X[0, 0], (1, 1 << 28))
            ),
            MemoryError,
            None,
        ),
        (lambda: bq.permute(X, (0, 0)), ValueError, "axes once"),
        (lambda: bq.permute(X.astype(object)), TypeError, "object"),
        (lambda: bq.set_num_threads(-1), ValueError, "threads"),
    ],
)
def test_bad_input_is_an_ordinary_exception(call, error, words):
    with pytest.raises(error, match=words):
        call()
