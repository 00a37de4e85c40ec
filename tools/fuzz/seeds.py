"""Fills the working directory with a target's seeds, dictionary and other files: `seeds.py ROOT TARGET`."""

import json
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT, TARGET = Path(sys.argv[1]), sys.argv[2]
MODELS = ("llama3", "mixtral", "qwen2", "qwen3_moe", "gemma3", "gpt2")


def command(arguments: str) -> bytes:
    return subprocess.check_output([ROOT / "target/release/blockquant", *arguments.split()])


def headers() -> Iterator[bytes]:
    for name in MODELS:
        tensors = json.loads(command(f"inspect {name}.gguf --json"))["tensors"]
        yield Path(f"{name}.gguf").read_bytes()[: tensors[0]["offset"]]


def gguf() -> Iterator[bytes]:
    yield (ROOT / "crates/gguf/tests/fixtures/little.gguf").read_bytes()
    yield from headers()


def imatrix() -> Iterator[bytes]:
    command("calibrate mixtral.gguf --text text --ctx 4 --output i.gguf")
    yield Path("i.gguf").read_bytes()[4:]


def legacy_imatrix() -> Iterator[bytes]:
    for tensor in json.loads(command("inspect mixtral.gguf --json"))["tensors"]:
        name, (columns, *others) = tensor["name"].encode(), tensor["shape"]
        count = columns * (others[1] if len(others) > 1 else 1)
        yield struct.pack(
            f"<2i{len(name)}s2i{count}f2i1s", 1, len(name), name, 2, count, *[1] * count, 3, 1, b"a"
        )


def contracts() -> Iterator[bytes]:
    files = [path.read_bytes() for path in (ROOT / "crates/contracts").rglob("*.fkc.md")]
    for text in [*files, command("contracts export")]:
        front, *sections = text.split(b"\n## ")
        yield from (
            front.split(b"\n# ")[0] + b"\n## " + section for section in sections[:: len(sections) // 12 + 1]
        )
        yield from set(re.findall(rb"(?:flops|bytes_moved|_rule|constraint|rank): \"?([^\"\n]+)", text))


def checkpoint() -> Iterator[bytes]:
    files = sorted(Path("checkpoints").glob("*/*"))
    files = [path for path in files if path.is_file() and path.parent.name != "__pycache__"]
    Path("files").write_text("".join(f"{path}\n" for path in files))
    for path in files:
        content = path.read_bytes()
        if path.suffix == ".safetensors":
            content = content[8 : 8 + int.from_bytes(content[:8], "little")]
        yield f"{path}\n".encode() + content


def overrides() -> Iterator[bytes]:
    yield "\ufeffattn_(q|k)=Q8_0\r\n\r\n^blk\\.[0-9]{1,2}\\.(?!attn)(f+)\\1?.*$=iq4_nl ^output\\.weight$=f16".encode()
    yield b"llama.block_count=int:7\nllama.expert_count=int:8\ngeneral.alignment=int:64\na=float:1e3\nb=bool:true"
    yield b"general.architecture=str:falcon\nfalcon.block_count=int:2\nfalcon.attention.head_count=int:0"


shutil.copytree(ROOT / "crates/cli/tests/checkpoints", "checkpoints")
Path("text").write_text("the weights of a block share a scale")
for model in MODELS:
    command(f"quantize checkpoints/{model} {model}.gguf F16")
seeds = list({"network": headers, **globals()}[TARGET.replace("-", "_")]())
Path("seeds").mkdir()
for number, seed in enumerate(seeds):
    Path("seeds", str(number)).write_bytes(seed)
words = {word.decode() for seed in seeds for word in re.findall(rb"[A-Za-z_][\w.]{3,40}", seed)}
Path("words").write_text(
    "".join(f'"{word}"\n' for word in sorted({*words, "4294967295", "1e308", "null", "-1"}))
)
