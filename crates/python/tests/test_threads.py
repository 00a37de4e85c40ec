"""The GIL, signals and forks."""

import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blockquant as bq

X = np.random.default_rng(1).standard_normal((256, 1024), "f4")


def encode(threads):
    if threads:
        bq.set_num_threads(threads)
    return bq.quantize(X, "Q4_K")


def test_callers_at_the_same_time_and_any_number_of_threads_get_the_same():
    expected = encode(1)
    assert bq.get_num_threads() == 1
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(encode, [0, 2, 0, 5] * 4)), [expected] * 16)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_work():
    expected = encode(3)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_array_equal(pool.map_async(encode, [0, 0, 2, 2]).get(60), [expected] * 4)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_from_another_thread_stops_a_call(threads):
    bq.set_num_threads(threads)
    weights = bq.QuantizedMatrix(np.zeros((1 << 14, 16 * 144), "u1"), "Q4_K")
    a, out = np.ones((1 << 12, 1 << 12), "f4"), np.ones((1 << 12, 1 << 14), "f4")
    # The timer can only fire during the call if that releases the GIL.
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        weights.matmul(a, out=out)
    assert out[-1, -1] == 1
    assert weights.matmul(a[0])[0] == 0
