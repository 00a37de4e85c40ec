from pathlib import Path

import numpy as np
import pytest

import blockquant as bq


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def checkpoint():
    return Path(__file__).parents[2] / "cli/tests/checkpoints/llama3"


@pytest.fixture
def slow_model(tmp_path, rng):
    """A model of 32 million weights, which one thread takes about a second to make IQ3_S of."""
    matrix = rng.standard_normal((2048, 2048), "f4").astype("f2")
    path = tmp_path / "in.gguf"
    bq.write_gguf(path, {"general.architecture": "x"}, {f"blk.{n}.ffn_up.weight": matrix for n in range(8)})
    return path


@pytest.fixture(autouse=True)
def default_threads():
    yield
    bq.set_num_threads(0)
