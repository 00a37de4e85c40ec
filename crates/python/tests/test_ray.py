"""Shards as tasks of a Ray cluster on this machine."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import blockquant as bq

# The second keeps every socket on the loopback interface, on Linux too.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
ray = pytest.importorskip("ray")
quantize_model = pytest.importorskip("blockquant.ray").quantize_model


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    # Without this file Ray asks the clouds' metadata servers where it runs, even with usage reporting off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("USERPROFILE", str(home))
        ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    yield
    ray.shutdown()


def kill_a_writer():
    for process in psutil.Process().children(recursive=True):
        try:
            if any(file.path.endswith(".partial") for file in process.open_files()):
                process.kill()
                return True
        except psutil.Error:
            continue
    return False


def test_a_killed_worker_is_made_up_for(slow_model, tmp_path, monkeypatch):
    for folder in ("ray", "local"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)
    stages = []
    with ThreadPoolExecutor() as pool:
        options = {"shards": 3, "pure": True, "progress": lambda *stage: stages.append(stage)}
        run = pool.submit(quantize_model, slow_model.name, "ray/m.gguf", "IQ3_S", **options)
        while not kill_a_writer():
            assert not run.done(), run.result()
        assert len(run.result()) == 3 and stages[-1] == ("Writing", 3, 3)
    for number in (1, 2, 3):
        bq.quantize_model(slow_model, "local/m.gguf", "IQ3_S", pure=True, shard=(number, 3))
    made, expected = (
        {path.name: path.read_bytes() for path in (tmp_path / f).iterdir()} for f in ("ray", "local")
    )
    assert made.keys() == expected.keys() and made == expected

    with pytest.raises(ValueError, match="another fingerprint"):
        quantize_model(slow_model, "ray/m.gguf", "Q8_0", shards=3, pure=True)
    with pytest.raises(ValueError, match="--shard"):
        quantize_model(slow_model, "ray/m.gguf", "Q8_0", shards=3, pure=True, target_size="1G")
