"""Whole models, and the command that the package installs."""

import json
import signal
import subprocess
import sysconfig
from pathlib import Path

import gguf
import pytest

import blockquant as bq

COMMAND = Path(sysconfig.get_path("scripts")) / "blockquant"


def test_a_call_is_the_command(tmp_path, checkpoint, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--search ggml --tensor-type attn_v=Q8_0 --tensor-type attn=Q5_0 --prune-layers 0 --pure --json"
    printed = subprocess.check_output(
        [COMMAND, "quantize", checkpoint, "a.gguf", "Q4_0", "1", *flags.split()]
    )
    stages = []
    bq.set_num_threads(1)
    report = bq.quantize_model(
        checkpoint,
        "-b é.gguf",
        gguf.LlamaFileType.MOSTLY_Q4_0,
        search="ggml",
        tensor_type={"attn_v": gguf.GGMLQuantizationType.Q8_0, "attn": "Q5_0"},
        prune_layers=[0],
        pure=True,
        imatrix=None,
        progress=lambda *stage: stages.append(stage),
    )
    assert Path("a.gguf").read_bytes() == Path("-b é.gguf").read_bytes()
    varying = {"seconds": 0, "outputs": 0}
    assert report | varying == json.loads(printed) | varying
    assert stages[-1] == ("Writing", report["weights"], report["weights"])
    failed = subprocess.run([COMMAND, "inspect", "absent"], capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and failed.stderr.startswith("error: absent")


def test_calibrating_and_measuring(tmp_path, checkpoint, rng):
    text, imatrix, small = tmp_path / "text", tmp_path / "i.gguf", tmp_path / "small.gguf"
    text.write_text(" ".join(rng.choice(["weights", "share", "a", "scale"], 500)))
    assert bq.calibrate(checkpoint, text, imatrix, ctx=32, chunks=3)["tokens"] == 96
    assert bq.quantize_model(checkpoint, small, ["Q4_0"], imatrix=imatrix)[0]["with_importance"] > 0
    assert bq.quantize_model(checkpoint, small, "Q4_0", calibrate=text, ctx=32)["with_feedback"] > 0
    assert bq.evaluate(checkpoint, small, text=text, ctx=32)["models"][1]["divergence"]["mean"] > 0
    bq.dequantize_model(small, tmp_path / "floats.gguf", type="f32")
    assert bq.compare(small, tmp_path / "floats.gguf")["overall"]["max_error"] == 0


def test_errors_are_ordinary(tmp_path, checkpoint):
    for source, options, error, words in [
        (tmp_path / "absent", {}, FileNotFoundError, "absent"),
        (checkpoint, {"calibrate": tmp_path / "absent"}, FileNotFoundError, "absent"),
        (checkpoint, {"imatrx": "i"}, TypeError, "imatrx"),
        (checkpoint, {"search": "fast"}, ValueError, "fast"),
        (checkpoint, {"shard": (3, 2)}, ValueError, "I/N"),
        (checkpoint, {"tensor_type": {"nothing": "Q8_0"}}, ValueError, "matches no tensor"),
    ]:
        with pytest.raises(error, match=words):
            bq.quantize_model(source, tmp_path / "out.gguf", "Q4_0", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("stop", "error"),
    [
        (lambda *_: 1 / 0, ZeroDivisionError),
        (lambda *_: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_stopping_leaves_nothing(slow_model, stop, error):
    with pytest.raises(error):
        bq.quantize_model(
            slow_model, slow_model.with_name("out.gguf"), "IQ3_S", pure=True, threads=1, progress=stop
        )
    assert list(slow_model.parent.iterdir()) == [slow_model]
