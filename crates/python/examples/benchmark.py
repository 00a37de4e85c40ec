"""Times the package beside Rust and gguf-py: `benchmark.py MODEL.gguf`, from the repository's root."""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

import blockquant as bq

THREADS = bq.get_num_threads()
BASELINE = ["cargo", "run", "--quiet", "--release", "-p", "blockquant-python", "--example", "baseline"]


def seconds(call: Callable[[], object]) -> float:
    """From the fastest of some batches, as in baseline.rs."""
    start, count, fastest = time.perf_counter(), 1, np.inf
    while time.perf_counter() - start < 0.3:
        batch = timeit.timeit(call, number=count)
        fastest, count = min(fastest, batch / count), count * (2 if batch < 0.002 else 1)
    return fastest


def beside_rust(rows: int, columns: int) -> None:
    x = np.random.default_rng(1).standard_normal((rows, columns), np.float32)
    blocks, out, one, some, part = bq.quantize(x, "Q4_K"), np.empty_like(x), x[:1], x[:512], x[:1024]
    weights, turned = bq.QuantizedMatrix(blocks, "Q4_K"), part.T
    calls: dict[str, Callable[[], object]] = {
        "quantize": lambda: bq.quantize(x, "Q4_K"),
        "dequantize": lambda: bq.dequantize(blocks, "Q4_K", out=out),
        "int8, 1 token": lambda: weights.matmul(one, "int8"),
        "int8, 512 tokens": lambda: weights.matmul(some, "int8"),
        "matmul": lambda: bq.matmul(part, turned),
        "permute": lambda: bq.permute(x),
    }
    ours, rust = dict.fromkeys(calls, np.inf), dict.fromkeys(calls, np.inf)
    with tempfile.TemporaryDirectory() as folder:
        x.tofile(path := Path(folder, "x"))
        for _ in range(3):
            lines = subprocess.check_output([*BASELINE, path, *map(str, (rows, columns, THREADS))], text=True)
            for name, taken in (line.split("\t") for line in lines.splitlines()):
                rust[name], ours[name] = min(rust[name], float(taken)), min(ours[name], seconds(calls[name]))
    for name in calls:
        print(f"{rows}x{columns} {name}: Rust {rust[name] * 1e6:.2f} µs, Python {ours[name] * 1e6:.2f} µs")


def beside_gguf_py(name: str) -> None:
    kind, x = (
        gguf.GGMLQuantizationType[name],
        np.random.default_rng(1).standard_normal((4096, 4096), np.float32),
    )
    blocks = bq.quantize(x, kind)
    theirs, ours = (
        seconds(lambda: gguf.dequantize(blocks, kind)),
        seconds(lambda: bq.dequantize(blocks, kind)),
    )
    reused = seconds(lambda: bq.dequantize(blocks, kind, out=x))
    rates = ", ".join(f"{x.size / taken / 1e9:.2f}" for taken in (theirs, ours, reused))
    print(f"decode {name}, G weights/s for gguf-py, ours, and ours with out: {rates}")


def memory_write() -> float:
    """Bytes a second, as the Judge measures them beside its smallest race."""
    race = f"judge --json --only products --formats Q8_0 --shapes 4096x4096 --batches 1 --threads {THREADS}"
    found = json.loads(subprocess.check_output([Path(sys.executable).with_name("blockquant"), *race.split()]))
    return float(found["limits"][0]["memory_write"])


def open_whole(path: str) -> object:
    with bq.Reader(path) as reader:
        return reader.metadata, reader.tensors


def import_seconds() -> float:
    program = "import numpy, time; start = time.perf_counter(); import blockquant; print(time.perf_counter() - start)"
    return min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5))


if __name__ == "__main__":
    print(f"{THREADS} threads, {bq.instruction_set()}")
    beside_rust(1, 256)
    beside_rust(37, 2816)
    beside_rust(4096, 4096)
    print(f"memory is written at {memory_write() / 1e9:.0f} GB/s")
    for name in ("Q4_0", "Q8_0", "Q2_K", "Q4_K", "Q6_K", "IQ2_XS", "IQ4_XS"):
        beside_gguf_py(name)
    theirs, ours = seconds(lambda: gguf.GGUFReader(sys.argv[1])), seconds(lambda: open_whole(sys.argv[1]))
    print(f"open: gguf-py {theirs * 1e3:.1f} ms, ours {ours * 1e3:.1f} ms")
    print(f"import: {import_seconds() * 1e3:.1f} ms after NumPy")
