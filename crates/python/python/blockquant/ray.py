"""Quantizing one model on several machines. It needs the extra `blockquant[ray]`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import ray

from . import _models

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ._native import Path, Progress, QType

__all__ = ["quantize_model"]

_FILE_OPTIONS = ("imatrix", "tensor_type_file")


def _absolute(path: Any) -> Any:
    """A worker has another working directory."""
    if isinstance(path, (list, tuple)):
        return [_absolute(item) for item in path]
    on_hub = os.fsdecode(path).lower().startswith("hf:") and not os.path.exists(path)
    return path if on_hub else os.path.join(os.getcwd(), os.fsdecode(path))


def quantize_model(
    input: Path,
    output: Path,
    qtype: QType | Sequence[QType],
    *,
    shards: int,
    threads: int = 1,
    max_retries: int = 3,
    progress: Progress | None = None,
    **options: Any,
) -> list[Any]:
    """Run `blockquant.quantize_model` for each of `shards` shards as a Ray task, and return their reports.

    All files must have the same paths on every node. Each task takes `threads` CPUs, and is tried again up to
    `max_retries` times if its worker or node dies. Finished shards stay, and another call keeps them.
    `progress("Writing", done, total)` counts shards.
    """
    input, output = _absolute(input), _absolute(output)
    options |= {name: _absolute(options[name]) for name in _FILE_OPTIONS if options.get(name)}
    # What no task could do is refused here, before the cluster is asked.
    trial = _models.quantize_model(input, output, qtype, shard=(1, shards), dry_run=True, **options)
    if obstacle := (trial[0] if isinstance(trial, list) else trial)["obstacle"]:
        raise ValueError(obstacle)
    if threads < 1:
        raise ValueError(f"a task needs at least one thread, not {threads}")

    task: Any = ray.remote(num_cpus=threads, max_retries=max_retries)(_models.quantize_model)
    tasks = [
        task.remote(input, output, qtype, threads=threads, shard=(number, shards), **options)
        for number in range(1, shards + 1)
    ]
    running = tasks
    try:
        while running:
            finished, running = ray.wait(running)
            ray.get(finished)
            if progress:
                progress("Writing", shards - len(running), shards)
    finally:
        for unfinished in running:
            ray.cancel(unfinished)
    return list(ray.get(tasks))
