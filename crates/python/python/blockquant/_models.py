"""Whole models. Each function runs the command of the same job, and returns what `--json` prints."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from ._native import Path, Progress, QType


def _text(value: Any) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if hasattr(value, "_name_"):
        return str(value._name_).removeprefix("MOSTLY_").removeprefix("ALL_")
    if hasattr(value, "__index__"):
        return str(int(value))
    if isinstance(value, float):
        return f"{value:.17g}"
    raise TypeError(f"a string, a path or a number is needed, not {value!r}")


def _flags(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, dict):
            yield from (f"{flag}={_text(key)}={_text(item)}" for key, item in value.items())
        elif name == "shard" and isinstance(value, (list, tuple)):
            yield f"{flag}={'/'.join(map(_text, value))}"
        elif isinstance(value, (list, tuple, range)):
            yield from (f"{flag}={_text(item)}" for item in value)
        elif value is not None and value is not False:
            yield f"{flag}={_text(value)}"


def _run(command: str, arguments: Sequence[Any], progress: Progress | None, options: dict[str, Any]) -> Any:
    import json

    threads = options.pop("threads", None) or _native.chosen_threads()
    if command == "quantize":
        arguments = [*arguments, threads]
    elif threads:
        options["threads"] = threads

    return json.loads(
        _native.run([command, "--json", *_flags(options), "--", *map(_text, arguments)], progress)
    )


def quantize_model(
    input: Path,
    output: Path,
    qtype: QType | Sequence[QType],
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Any:
    """Quantize a GGUF file, a Hugging Face folder or "hf:OWNER/NAME", and return the report.

    `qtype` is a preset such as "Q4_K_M". A list of them needs "{type}" in `output`, and gives a list of reports.

    `options` are the flags of `blockquant quantize`, such as `imatrix="i.gguf"`, `calibrate="text.txt"`,
    `target_size="1.2G"`, `pure=True`, `threads=4` or `shard=(1, 8)`. A flag is repeated for each item of a list, and for each
    KEY=VALUE of a dict, as in `tensor_type={"ffn_down": "Q6_K"}`.

    `progress(stage, done, total)` is called on this thread about ten times a second. If it raises, or after
    Ctrl-C, the work stops and leaves no unfinished file.
    """
    several = isinstance(qtype, (list, tuple))
    presets = ",".join(map(_text, qtype)) if isinstance(qtype, (list, tuple)) else qtype
    reports = _run("quantize", [input, output, presets], progress, options)
    return [reports] if several and isinstance(reports, dict) else reports


def dequantize_model(input: Path, output: Path, *, progress: Progress | None = None, **options: Any) -> Any:
    """Write a model's tensors as floats, as `blockquant dequantize` does. See `quantize_model` for `options`."""
    return _run("dequantize", [input, output], progress, options)


def calibrate(
    model: Path,
    text: Path,
    output: Path,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Any:
    """Write an imatrix from a text file, as `blockquant calibrate` does. See `quantize_model` for `options`."""
    return _run(
        "calibrate",
        [model],
        progress,
        {"text": text, "output": output, **options},
    )


def evaluate(
    base: Path,
    *others: Path,
    text: Path,
    progress: Progress | None = None,
    **options: Any,
) -> Any:
    """Measure perplexity and KL divergence, as `blockquant eval` does. See `quantize_model` for `options`."""
    return _run("eval", [base, *others], progress, {"text": text, **options})


def compare(base: Path, other: Path, *, progress: Progress | None = None, **options: Any) -> Any:
    """Measure each tensor's error, as `blockquant compare` does. See `quantize_model` for `options`."""
    return _run("compare", [base, other], progress, options)
