"""Records what transformers predicts with the checkpoints of make.py, and what llama-imatrix gathers.

    python forward.py LLAMA_CPP_BIN BLOCKQUANT

The weights are multiplied by 4 first, so that attention is far from even. Needs torch, transformers,
sentencepiece and gguf.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

BIN, BLOCKQUANT = map(Path, sys.argv[1:])
HERE = Path(__file__).parent
TEXT = "Größere  Blöcke 🦙 don't share 1234 scales,\n\tand the <b> weights <think> share a scale too. " * 4
QUANTIZING_READS = (".in_sum2", ".counts")
IMATRIX_FLAGS = "-c 32 -b 32 --chunks 3 --no-escape -ctk f32 -ctv f32 -fa off"
GEMMA = {"query_pre_attn_scalar": 8}
CASES = [
    ("llama3", {}),
    ("mistral", {}),
    ("mixtral", {}),
    ("qwen2", {}),
    ("qwen3_moe", {}),
    ("gemma3", GEMMA | {"sliding_window": 5, "final_logit_softcapping": 3.0}),
    ("gemma3", GEMMA | {"sliding_window_pattern": 1, "layer_types": ["full_attention"]}),
    ("gpt2", {}),
]


def tokenize(folder):
    """The first line only: with SentencePiece, the added tokens after it are llama.cpp's own affair."""
    line = TEXT.split("<")[0]
    if (folder / "tokenizer.model").exists():
        return [1] + sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(line)
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(line).ids


def imatrix(folder):
    model, text, output = folder / "m.gguf", folder / "text", folder / "imatrix.gguf"
    text.write_text(TEXT)
    subprocess.run([BLOCKQUANT, "quantize", folder, model, "F32"], check=True, capture_output=True)
    command = [BIN / "llama-imatrix", "-m", model, "-f", text, "-o", output, *IMATRIX_FLAGS.split()]
    subprocess.run(command, check=True, capture_output=True)
    tensors = [tensor for tensor in gguf.GGUFReader(output).tensors if tensor.name.endswith(QUANTIZING_READS)]
    return {tensor.name: [float(f"{value:.5g}") for value in tensor.data.flat[::13]] for tensor in tensors}


def record(name, changes, folder):
    shutil.copytree(HERE / name, folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    for file in folder.glob("*.safetensors"):
        save_file({key: 4 * weights for key, weights in load_file(file).items()}, file)
    tokens = tokenize(folder)[: 16 if name == "gpt2" else 24]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    predicted = model(torch.tensor([tokens])).logits.log_softmax(-1).flatten()[::101].tolist()
    return {
        "name": name,
        "config": changes,
        "tokens": tokens,
        "predicted": [round(value, 5) for value in predicted],
        "imatrix": imatrix(folder) if name in ("llama3", "mixtral", "qwen3_moe") else {},
    }


with tempfile.TemporaryDirectory() as scratch:
    cases = [record(*case, Path(scratch, str(index))) for index, case in enumerate(CASES)]
(HERE / "forward.json").write_text(json.dumps({"text": TEXT, "cases": cases}) + "\n")
