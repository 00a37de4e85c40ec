"""GGML block quantization: arrays, GGUF files and whole models.

>>> import blockquant, numpy
>>> blocks = blockquant.quantize(numpy.ones((4, 256), "float32"), "Q4_K")
>>> blockquant.dequantize(blocks, "Q4_K").shape
(4, 256)
"""

from ._gguf import Reader, Tensor, Writer, write_gguf
from ._models import calibrate, compare, dequantize_model, evaluate, quantize_model
from ._native import (
    QuantizedMatrix,
    __version__,
    block_size,
    dequantize,
    formats,
    get_num_threads,
    instruction_set,
    matmul,
    permute,
    quantize,
    set_num_threads,
)

__all__ = [
    "QuantizedMatrix",
    "Reader",
    "Tensor",
    "Writer",
    "__version__",
    "block_size",
    "calibrate",
    "compare",
    "dequantize",
    "dequantize_model",
    "evaluate",
    "formats",
    "get_num_threads",
    "instruction_set",
    "matmul",
    "permute",
    "quantize",
    "quantize_model",
    "set_num_threads",
    "write_gguf",
]
