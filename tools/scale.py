"""Times the command and the Python reader on synthetic models of two sizes each: `scale.py COMMAND`.

The outputs need 11 GB in the temporary folder. It runs on Linux.
"""

import math
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import blockquant

Shapes = dict[str, tuple[int, ...]]
COMMAND = str(Path(sys.argv[1]).resolve())
READ = "import blockquant; model = blockquant.Reader('in.gguf'); model.metadata, model.tensors"
JOBS = {
    "quantize": [COMMAND, "quantize", "in.gguf", "out.gguf", "Q4_K_M"],
    "a shard of 8": [COMMAND, "quantize", "in.gguf", "s.gguf", "Q4_K_M", "--shard", "2/8"],
    "choose for a size": [COMMAND, "quantize", "in.gguf", "Q4_K_M", "--target-size", "9bpw", "--dry-run"],
    "compare": [COMMAND, "compare", "in.gguf", "out.gguf"],
    "inspect": [COMMAND, "inspect", "in.gguf", "--json"],
    "Python's reader": [sys.executable, "-c", READ],
}
ROOT = Path(__file__).resolve().parent.parent
TEXT = ["--text", str(ROOT / "docs/command.md"), "--chunks", "8"]
RUNS = {
    "calibrate": [COMMAND, "calibrate", "in.gguf", "-o", "i.gguf", *TEXT],
    "quantize --calibrate": [COMMAND, "quantize", "in.gguf", "out.gguf", "Q4_K_M", "--calibrate", *TEXT[1:]],
    "eval": [COMMAND, "eval", "in.gguf", "out.gguf", *TEXT],
    "dequantize": [COMMAND, "dequantize", "out.gguf", "floats.safetensors"],
}


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def write_model(shapes: Shapes, layers: int, tokens: int) -> None:
    """A sparse file of zeros."""
    counts = {"block_count": layers, "embedding_length": 2048, "attention.head_count": 32}
    keys = [text("general.architecture") + struct.pack("<I", 8) + text("llama")]
    keys += [text(f"llama.{key}") + struct.pack("<2I", 4, count) for key, count in counts.items()]
    vocabulary = b"".join(text(f"token{number}") for number in range(tokens))
    keys.append(text("tokenizer.ggml.tokens") + struct.pack("<2IQ", 9, 8, tokens) + vocabulary)
    with open("in.gguf", "wb") as file:
        file.write(b"GGUF" + struct.pack("<I2Q", 3, len(shapes), len(keys)) + b"".join(keys))
        offset, bf16 = 0, 30
        for name, shape in shapes.items():
            file.write(text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, bf16, offset))
            offset += -(-2 * math.prod(shape) // 32) * 32
        file.truncate(file.tell() + 32 + offset)


def model(layers: int, width: int, inner: int, experts: int = 1, tokens: int = 2) -> tuple[Shapes, int, int]:
    suffix = "_exps" if experts > 1 else ""
    layer: Shapes = {f"attn_{part}": (width, width if inner > 2 else 2) for part in ("q", "k", "v", "output")}
    layer |= {f"ffn_{part}{suffix}": (width, inner, experts) for part in ("gate", "up", "down")}
    shapes = {f"blk.{index}.{name}.weight": shape for index in range(layers) for name, shape in layer.items()}
    return shapes | {"token_embd.weight": (width, tokens)}, layers, tokens


def write_runnable(layers: int, experts: int, tokens: int) -> None:
    """The tests' Mixtral, made wider and filled with noise."""
    blockquant.quantize_model(ROOT / "crates/cli/tests/checkpoints/mixtral", "tiny.gguf", "F32")
    width, random = 512, np.random.default_rng(1)
    with blockquant.Reader("tiny.gguf") as tiny:
        metadata = dict(tiny.metadata)
    sizes = {"block_count": layers, "embedding_length": width, "rope.dimension_count": width // 4}
    sizes |= {"expert_count": experts, "expert_used_count": 8}
    metadata |= {f"llama.{key}": size for key, size in sizes.items()}
    more = [f"token{number}" for number in range(tokens - len(metadata["tokenizer.ggml.tokens"]))]
    for key, added in {"tokens": more, "scores": [0.0] * len(more), "token_type": [1] * len(more)}.items():
        known: Any = np.asarray(metadata[f"tokenizer.ggml.{key}"]).tolist()
        metadata[f"tokenizer.ggml.{key}"] = known + added
    layer: Shapes = {f"attn_{part}": (width // 2, width) for part in ("k", "v")}
    layer |= {"attn_q": (width, width), "attn_output": (width, width), "ffn_gate_inp": (experts, width)}
    layer |= {f"ffn_{part}_exps": (experts, width, width) for part in ("gate", "up", "down")}
    layer |= {"attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    shapes |= {"token_embd": (tokens, width), "output_norm": (width,)}
    noise = {
        f"{name}.weight": random.standard_normal(shape, np.float32) / 20 for name, shape in shapes.items()
    }
    blockquant.write_gguf("in.gguf", metadata, noise)


def measure(arguments: list[str]) -> str:
    """Through `time`, as a child's peak memory would otherwise start at this program's."""
    start = time.perf_counter()
    subprocess.run(["time", "-f%M", "-opeak", *arguments], stdout=subprocess.DEVNULL, check=True)
    return f"{time.perf_counter() - start:.2f}, {int(Path('peak').read_text()) / 1000:.0f}"


MODELS = {
    "8 tiny tensors": model(1, 256, 2),
    "1.7 billion weights": model(24, 2048, 8192, tokens=49152),
    "17 billion weights": model(252, 2048, 8192, tokens=49152),
    "10,000 tensors": model(1429, 256, 2),
    "100,000 tensors": model(14286, 256, 2),
    "25,000 tokens": model(8, 2048, 2, tokens=25_000),
    "250,000 tokens": model(8, 2048, 2, tokens=250_000),
    "32 experts": model(2, 2048, 768, experts=32),
    "256 experts": model(2, 2048, 768, experts=256),
    "1.1 billion, in rows of 2,080": model(24, 2080, 4099),
}
RUNNABLE = {
    "2 layers": (2, 32, 25_000),
    "20 layers": (20, 32, 25_000),
    "256 experts": (2, 256, 25_000),
    "250,000 tokens": (2, 32, 250_000),
}


def table(jobs: dict[str, list[str]], models: dict[str, Any], write: Callable[..., None]) -> None:
    print(f"\n| Model | {' | '.join(jobs)} |\n{'|---' * (len(jobs) + 1)}|")
    for label, parts in models.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write(*parts)
            print(f"| {label} | {' | '.join(map(measure, jobs.values()))} |", flush=True)


table(JOBS, MODELS, write_model)
table(RUNS, RUNNABLE, write_runnable)
