"""Makes tiny random checkpoints with transformers, and records what llama.cpp's converter makes of each.

    python make.py LLAMA_CPP_SOURCE LLAMA_CPP_BIN BLOCKQUANT [REAL_FOLDER...]

It also checks blockquant's file against the converter's, and `llama-tokenize` on it against the original
tokenizer. Real folders are checked in the same way, and nothing is recorded for them.
Needs torch, transformers, sentencepiece and protobuf.
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers, processors

SOURCE, BIN, BLOCKQUANT, *REAL = map(Path, sys.argv[1:])
sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]
import conversion
import gguf

HERE = Path(__file__).parent
TEXT = """Blocks of 32 or 256 weights share a scale, and the scales share another. It's smaller, isn't it?
    def f(x):\n\treturn x**2 + 1234567  # don't PANIC\r\n\n
Größere Blöcke, 3.14159 und 日本語のテキスト 🦙 too.   Trailing spaces  \n"""
TEMPLATE = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}\n{% endfor %}"
CARD = """---
license: apache-2.0
base_model:
- some-lab/tiny-base
tags: [test, tiny]
language: [en, no]
pipeline_tag: text-generation
---
# A tiny model
"""
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SIZES = {"vocab_size": 340, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
# These describe a model, and llama.cpp's converter guesses more of them from its name.
DESCRIPTIVE = ("name", "basename", "finetune", "size_label", "version", "organization", "dataset.")


def byte_level(folder, pre):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=pre == "llama-bpe"))
    digits = {"llama-bpe": r"\p{N}{1,3}", "qwen2": r"\p{N}"}.get(pre)
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not digits)]
    if digits:
        steps.insert(0, pre_tokenizers.Split(tokenizers.Regex(WORDS + digits + REST), "isolated"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    special, alphabet = ["<|pad|>", "<|begin|>", "<|end|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=330, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.add_tokens(["<think>", "<|tool|>"])
    tokenizer.post_processor = processors.ByteLevel()
    if pre == "qwen2":
        tokenizer.normalizer = tokenizers.normalizers.NFC()
    if pre == "llama-bpe":
        pair, begin = "<|begin|> $A <|begin|> $B", [("<|begin|>", 1)]
        template = processors.TemplateProcessing(single="<|begin|> $A", pair=pair, special_tokens=begin)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    roles = {
        "pad_token": special[0],
        "bos_token": special[1],
        "eos_token": special[2],
        "unk_token": special[0],
    }
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)
    wrapped.chat_template = {"default": TEMPLATE, "tool_use": "{{ tools }}"} if pre == "qwen2" else TEMPLATE
    wrapped.save_pretrained(folder)
    definition = folder / "tokenizer.json"
    definition.write_text(json.dumps(json.loads(definition.read_text())))


def pieces(folder, prefix_space=True):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.splitlines()),
        model_writer=model,
        vocab_size=336,
        model_type="bpe",
        byte_fallback=True,
        character_coverage=0.9995,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=prefix_space,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    added = {336: ("<turn>", True), 337: ("<b>", False)}
    listed = {id: {"content": content, "special": special} for id, (content, special) in added.items()}
    settings = {"added_tokens_decoder": listed, "add_bos_token": True, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def save(folder, config, dtype=torch.bfloat16, model_class=transformers.AutoModelForCausalLM, **options):
    torch.manual_seed(1)
    model = model_class.from_config(config)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.1)
    model.to(dtype).save_pretrained(folder, **options)


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config, indent=1))


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors")


def to_fp8(folder, suffix, scale_shape, quantization):
    def change(weights):
        for name in [name for name in weights if name.endswith("_proj.weight")]:
            weights[name + suffix] = 0.001 + 0.001 * torch.rand(scale_shape(*weights[name].shape))
            weights[name] = (400 * weights[name].float()).to(torch.float8_e4m3fn)

    edit_weights(folder, change)
    edit_config(folder, lambda config: config.update(quantization_config=quantization))


def llama3(folder):
    sizes = SIZES | {
        "num_hidden_layers": 2,
        "head_dim": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }
    save(folder, transformers.LlamaConfig(**sizes, **IDS), max_shard_size="60KB")
    scaling = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    older = {
        "max_position_embeddings": 131072,
        "rope_theta": 5e5,
        "rope_scaling": scaling | {"original_max_position_embeddings": 8192},
    }
    edit_config(folder, lambda config: (config.pop("rope_parameters"), config.update(older)))
    sampling = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "top_k": 20, "repetition_penalty": 1.05}
    (folder / "generation_config.json").write_text(json.dumps(sampling))
    (folder / "README.md").write_text(CARD.replace("[en, no]", '[en, "no"]'))
    byte_level(folder, "llama-bpe")
    return "llama-bpe"


def mistral(folder):
    save(folder, transformers.MistralConfig(**SIZES, **HEADS, **IDS, tie_word_embeddings=True), torch.float16)
    pieces(folder)


def mixtral(folder):
    config = transformers.MixtralConfig(
        **SIZES, **HEADS, **IDS, num_local_experts=3, tie_word_embeddings=True
    )
    save(folder, config)
    pieces(folder)


def llama_fp8(folder):
    config = transformers.LlamaConfig(**SIZES, **HEADS, **IDS, attention_bias=True, tie_word_embeddings=True)
    save(folder, config)
    weights = {"type": "float", "num_bits": 8, "strategy": "channel"}
    quantization = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    groups = {"config_groups": {"group_0": {"weights": weights}}}
    to_fp8(folder, "_scale", lambda rows, _: (rows, 1), quantization | groups)
    pieces(folder)


def qwen2(folder):
    yarn = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, "original_max_position_embeddings": 8192}
    config = transformers.Qwen2Config(**SIZES, **HEADS, **IDS, rope_parameters=yarn, tie_word_embeddings=True)
    save(folder, config, torch.float32)
    byte_level(folder, "qwen2")
    return "qwen2"


def qwen3_fp8(folder):
    save(folder, transformers.Qwen3Config(**SIZES, **HEADS, **IDS, head_dim=16, tie_word_embeddings=True))
    quantization = {"quant_method": "fp8", "weight_block_size": [24, 20]}
    to_fp8(folder, "_scale_inv", lambda rows, columns: (-(-rows // 24), -(-columns // 20)), quantization)
    byte_level(folder, "qwen2")
    return "qwen2"


def qwen3_moe(folder, **options):
    experts = {
        "num_experts": 3,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "norm_topk_prob": True,
    }
    config = transformers.Qwen3MoeConfig(**SIZES, **HEADS, **IDS, **experts, tie_word_embeddings=True)
    save(folder, config, **options)
    byte_level(folder, "qwen2")
    return "qwen2"


def qwen3_moe_fused(folder):
    return qwen3_moe(folder, save_original_format=False)


def gemma3(folder):
    save(folder, transformers.Gemma3TextConfig(**SIZES, **HEADS, **IDS, head_dim=8), torch.float16)
    pieces(folder, prefix_space=False)


def gemma3_vision(folder):
    """With a `text_config` as sparse as those of the real ones."""
    text = SIZES | {"head_dim": 4, "sliding_window": 1024, "bos_token_id": 1}
    vision = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision |= {"image_size": 4, "patch_size": 2}
    config = transformers.Gemma3Config(text_config=dict(text), vision_config=vision, mm_tokens_per_image=1)
    save(folder, config, model_class=transformers.AutoModelForImageTextToText)
    scaling = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "model_type": "gemma3_text"}
    edit_config(folder, lambda config: config.update(text_config=text | scaling, eos_token_id=[2, 336]))
    pieces(folder, prefix_space=False)


def gpt2(folder):
    sizes = {"vocab_size": 340, "n_embd": 32, "n_layer": 1, "n_head": 4, "n_positions": 16, "n_ctx": 16}
    save(folder, transformers.GPT2Config(**sizes, **IDS), torch.float16)
    byte_level(folder, "gpt-2")
    return "gpt-2"


def convert(folder, output, pre):
    """The converter knows pre-tokenizers only by their real vocabularies, so it is told the name."""
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    model = conversion.get_model_class(architecture)(folder, gguf.LlamaFileType.MOSTLY_BF16, output)
    if pre:
        model.get_vocab_base_pre = lambda _: pre
    # It stops at GPT-2's attention masks.
    masks = [name for name in model.model_tensors if name.endswith(".attn.bias")]
    for name in masks:
        del model.model_tensors[name]
    model.write()


def fnv(data):
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def summary(path, digest):
    """Each key's type and value as stored, and each tensor's type, shape and data."""
    reader, found = gguf.GGUFReader(path), {}
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", *(f"general.{name}" for name in DESCRIPTIVE))):
            found[key] = digest(b"".join(part.tobytes() for part in field.parts[2:]))
    for tensor in reader.tensors:
        found[tensor.name] = (
            f"{tensor.tensor_type.name} {tensor.shape.tolist()} {digest(tensor.data.tobytes())}"
        )
    return found


def check_tokens(folder, model, scratch):
    if (folder / "tokenizer.model").exists():
        expected = [1] + sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(TEXT)
    else:
        expected = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    (scratch / "text").write_bytes(TEXT.encode())
    command = [BIN / "llama-tokenize", "-m", model, "-f", scratch / "text", "--ids", "--no-escape"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert found == expected, (folder.name, found, expected)


def quantize(folder, output):
    subprocess.run([BLOCKQUANT, "quantize", folder, output, "BF16"], check=True, stdout=subprocess.DEVNULL)
    check_tokens(folder, output, output.parent)


def check(folder, pre, digest):
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = Path(scratch, "theirs.gguf"), Path(scratch, "ours.gguf")
        convert(folder, theirs, pre)
        quantize(folder, ours)
        expected, found = summary(theirs, digest), summary(ours, digest)
    differing = {name for name, _ in expected.items() ^ found.items()}
    print(folder.name, [(name, expected.get(name), found.get(name)) for name in sorted(differing)] or "equal")
    return expected


def check_pieces_from_definition():
    """Here the converter gives every token the same score, so only the tokens are checked."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(HERE / "mistral", Path(scratch, "model"))
        transformers.LlamaTokenizer.from_pretrained(folder).save_pretrained(folder)
        (folder / "tokenizer.model").unlink()
        quantize(folder, Path(scratch, "ours.gguf"))


if REAL:
    for real in REAL:
        check(real, None, hash)
else:
    recorded = {}
    makers = [llama3, mistral, mixtral, llama_fp8, qwen2, qwen3_fp8, qwen3_moe, qwen3_moe_fused]
    for make in [*makers, gemma3, gemma3_vision, gpt2]:
        made = HERE / make.__name__
        shutil.rmtree(made, ignore_errors=True)
        recorded[made.name] = check(made, make(made), fnv)
    (HERE / "converter.json").write_text(json.dumps(recorded, indent=1) + "\n")
    check_pieces_from_definition()
