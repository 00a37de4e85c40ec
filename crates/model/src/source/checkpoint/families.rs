//! The architectures that can be converted. To add one, describe it here.

use Change::*;
use Size::*;

pub(super) struct Family {
    /// The classes of transformers that it covers.
    pub classes: &'static [&'static str],
    /// The value of `general.architecture`.
    pub name: &'static str,
    /// What transformers assumes where `config.json` is silent, as JSON.
    pub defaults: &'static str,
    /// What llama.cpp assumes whatever `config.json` says, as JSON.
    pub assumes: &'static str,
    /// Whether the size of a head is stated even if `config.json` leaves it to be derived.
    pub states_head_size: bool,
    pub keys: &'static [&'static [Key]],
    /// What the names of a layer's tensors start with, before its number.
    pub layer_prefix: &'static str,
    pub outer: &'static [Rule],
    pub layer: &'static [&'static [Rule]],
}

/// A metadata key without the architecture's name, and the field that it comes from, if that is present.
pub(super) enum Key {
    Count(&'static str, &'static str),
    Number(&'static str, &'static str),
}

/// A tensor's name in the checkpoint and in GGUF, its shape in PyTorch's order, and what happens to it.
///
/// A weight brings its bias along, if there is one. `*` stands for the number of an expert.
pub(super) struct Rule(pub &'static str, pub &'static str, pub &'static [Size], pub Change);

#[derive(Clone, Copy)]
pub(super) enum Size {
    Field(&'static str),
    /// That many heads of the size `head_dim`.
    Heads(&'static str),
    Thrice(&'static str),
    One,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Plain,
    /// The output head, which is absent if it is tied to the embedding.
    Head,
    /// May be absent.
    Optional,
    /// Stored as `f32`, though it is a matrix.
    Single,
    /// transformers rotates a head's two halves against each other, and llama.cpp neighbouring rows.
    Interleave,
    /// Stored by columns, as `Conv1D` does.
    Transpose,
    /// A norm that the model adds 1 to.
    PlusOne,
}

const VOCABULARY: Size = Field("vocab_size");
const WIDTH: Size = Field("hidden_size");
const HIDDEN: Size = Field("intermediate_size");
const EXPERT_HIDDEN: Size = Field("moe_intermediate_size");
const HEAD: Size = Field("head_dim");
const QUERIES: Size = Heads("num_attention_heads");
const KEYS: Size = Heads("num_key_value_heads");

const LLAMA: Family = Family {
    classes: &["LlamaForCausalLM", "LLaMAForCausalLM"],
    name: "llama",
    defaults: r#"{"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4}"#,
    assumes: r#"{"hidden_act": "silu"}"#,
    states_head_size: true,
    keys: &[COMMON_KEYS, ROTARY_KEYS, LLAMA_KEYS],
    layer_prefix: "layers.",
    outer: &[EMBEDDING, OUTPUT, Rule("norm.weight", "output_norm.weight", &[WIDTH], Plain)],
    layer: &[NORMS, &attention(Interleave), FEED_FORWARD],
};

const QWEN2: Family = Family {
    classes: &["Qwen2ForCausalLM"],
    name: "qwen2",
    defaults: r#"{"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4}"#,
    assumes: r#"{"hidden_act": "silu", "use_sliding_window": false}"#,
    states_head_size: false,
    keys: &[COMMON_KEYS, ROTARY_KEYS],
    layer: &[NORMS, &attention(Plain), FEED_FORWARD],
    ..LLAMA
};

#[rustfmt::skip]
pub(super) const FAMILIES: &[Family] = &[
    LLAMA,
    Family {
        classes: &["MistralForCausalLM"],
        defaults: r#"{"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_key_value_heads": 8}"#,
        assumes: r#"{"hidden_act": "silu", "sliding_window": null}"#,
        ..LLAMA
    },
    Family {
        classes: &["MixtralForCausalLM"],
        defaults: r#"{"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_key_value_heads": 8,
            "num_local_experts": 8, "num_experts_per_tok": 2}"#,
        assumes: r#"{"hidden_act": "silu", "sliding_window": null}"#,
        states_head_size: false,
        keys: &[COMMON_KEYS, ROTARY_KEYS, LLAMA_KEYS, EXPERT_KEYS],
        layer: &[NORMS, &attention(Interleave), &[
            Rule("block_sparse_moe.gate.weight", "ffn_gate_inp.weight", &[Field("num_local_experts"), WIDTH], Single),
            Rule("block_sparse_moe.experts.*.w1.weight", "ffn_gate_exps.weight", &[HIDDEN, WIDTH], Plain),
            Rule("block_sparse_moe.experts.*.w2.weight", "ffn_down_exps.weight", &[WIDTH, HIDDEN], Plain),
            Rule("block_sparse_moe.experts.*.w3.weight", "ffn_up_exps.weight", &[HIDDEN, WIDTH], Plain),
        ]],
        ..LLAMA
    },
    QWEN2,
    Family {
        classes: &["Qwen3ForCausalLM"],
        name: "qwen3",
        defaults: r#"{"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "head_dim": 128}"#,
        layer: &[NORMS, &attention(Plain), &head_norms(Plain), FEED_FORWARD],
        ..QWEN2
    },
    Family {
        classes: &["Qwen3MoeForCausalLM"],
        name: "qwen3moe",
        defaults: r#"{"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_key_value_heads": 4,
            "intermediate_size": 6144, "num_experts_per_tok": 8, "norm_topk_prob": false}"#,
        assumes: r#"{"hidden_act": "silu", "use_sliding_window": false, "norm_topk_prob": true}"#,
        keys: &[COMMON_KEYS, ROTARY_KEYS, EXPERT_KEYS, &[Key::Count("expert_feed_forward_length", "moe_intermediate_size")]],
        layer: &[NORMS, &attention(Plain), &head_norms(Plain), &[
            Rule("mlp.gate.weight", "ffn_gate_inp.weight", &[Field("num_local_experts"), WIDTH], Single),
            Rule("mlp.experts.*.gate_proj.weight", "ffn_gate_exps.weight", &[EXPERT_HIDDEN, WIDTH], Plain),
            Rule("mlp.experts.*.down_proj.weight", "ffn_down_exps.weight", &[WIDTH, EXPERT_HIDDEN], Plain),
            Rule("mlp.experts.*.up_proj.weight", "ffn_up_exps.weight", &[EXPERT_HIDDEN, WIDTH], Plain),
        ]],
        ..QWEN2
    },
    Family {
        classes: &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
        name: "gemma3",
        defaults: r#"{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window": 4096,
            "tie_word_embeddings": true}"#,
        assumes: r#"{"hidden_activation": "gelu_pytorch_tanh", "attn_logit_softcapping": null}"#,
        keys: &[COMMON_KEYS, ROTARY_KEYS, &[
            Key::Count("attention.sliding_window", "sliding_window"),
            Key::Number("final_logit_softcapping", "final_logit_softcapping"),
        ]],
        outer: &[EMBEDDING, OUTPUT, Rule("norm.weight", "output_norm.weight", &[WIDTH], PlusOne)],
        layer: &[&attention(Plain), &head_norms(PlusOne), FEED_FORWARD, &[
            Rule("input_layernorm.weight", "attn_norm.weight", &[WIDTH], PlusOne),
            Rule("post_attention_layernorm.weight", "post_attention_norm.weight", &[WIDTH], PlusOne),
            Rule("pre_feedforward_layernorm.weight", "ffn_norm.weight", &[WIDTH], PlusOne),
            Rule("post_feedforward_layernorm.weight", "post_ffw_norm.weight", &[WIDTH], PlusOne),
        ]],
        ..LLAMA
    },
    Family {
        classes: &["GPT2LMHeadModel"],
        name: "gpt2",
        defaults: r#"{"vocab_size": 50257, "max_position_embeddings": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true}"#,
        assumes: r#"{"activation_function": "gelu_new", "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false}"#,
        states_head_size: false,
        keys: &[COMMON_KEYS, &[Key::Number("attention.layer_norm_epsilon", "layer_norm_epsilon")]],
        layer_prefix: "h.",
        outer: &[
            Rule("wte.weight", "token_embd.weight", &[VOCABULARY, WIDTH], Plain),
            Rule("wpe.weight", "position_embd.weight", &[Field("max_position_embeddings"), WIDTH], Single),
            Rule("ln_f.weight", "output_norm.weight", &[WIDTH], Plain),
            OUTPUT,
        ],
        layer: &[&[
            Rule("ln_1.weight", "attn_norm.weight", &[WIDTH], Plain),
            Rule("ln_2.weight", "ffn_norm.weight", &[WIDTH], Plain),
            Rule("attn.c_attn.weight", "attn_qkv.weight", &[WIDTH, Thrice("hidden_size")], Transpose),
            Rule("attn.c_proj.weight", "attn_output.weight", &[WIDTH, WIDTH], Transpose),
            Rule("mlp.c_fc.weight", "ffn_up.weight", &[WIDTH, HIDDEN], Transpose),
            Rule("mlp.c_proj.weight", "ffn_down.weight", &[HIDDEN, WIDTH], Transpose),
        ]],
    },
];

const COMMON_KEYS: &[Key] = &[
    Key::Count("block_count", "num_hidden_layers"),
    Key::Count("context_length", "max_position_embeddings"),
    Key::Count("embedding_length", "hidden_size"),
    Key::Count("feed_forward_length", "intermediate_size"),
    Key::Count("attention.head_count", "num_attention_heads"),
];

const ROTARY_KEYS: &[Key] = &[
    Key::Count("attention.head_count_kv", "num_key_value_heads"),
    Key::Number("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    Key::Count("attention.key_length", "stated_head_dim"),
    Key::Count("attention.value_length", "stated_head_dim"),
];

const LLAMA_KEYS: &[Key] =
    &[Key::Count("vocab_size", "vocab_size"), Key::Count("rope.dimension_count", "head_dim")];

const EXPERT_KEYS: &[Key] = &[
    Key::Count("expert_count", "num_local_experts"),
    Key::Count("expert_used_count", "num_experts_per_tok"),
];

const EMBEDDING: Rule = Rule("embed_tokens.weight", "token_embd.weight", &[VOCABULARY, WIDTH], Plain);
const OUTPUT: Rule = Rule("lm_head.weight", "output.weight", &[VOCABULARY, WIDTH], Head);

const NORMS: &[Rule] = &[
    Rule("input_layernorm.weight", "attn_norm.weight", &[WIDTH], Plain),
    Rule("post_attention_layernorm.weight", "ffn_norm.weight", &[WIDTH], Plain),
];

const FEED_FORWARD: &[Rule] = &[
    Rule("mlp.gate_proj.weight", "ffn_gate.weight", &[HIDDEN, WIDTH], Plain),
    Rule("mlp.up_proj.weight", "ffn_up.weight", &[HIDDEN, WIDTH], Plain),
    Rule("mlp.down_proj.weight", "ffn_down.weight", &[WIDTH, HIDDEN], Plain),
];

const fn attention(rotated: Change) -> [Rule; 6] {
    [
        Rule("self_attn.q_proj.weight", "attn_q.weight", &[QUERIES, WIDTH], rotated),
        Rule("self_attn.k_proj.weight", "attn_k.weight", &[KEYS, WIDTH], rotated),
        Rule("self_attn.v_proj.weight", "attn_v.weight", &[KEYS, WIDTH], Plain),
        Rule("self_attn.o_proj.weight", "attn_output.weight", &[WIDTH, QUERIES], Plain),
        // The scales of an FP8 cache, which the converter keeps only under these names.
        Rule("self_attn.k_proj.k_scale", "attn_k.k_scale", &[One], Optional),
        Rule("self_attn.v_proj.v_scale", "attn_v.v_scale", &[One], Optional),
    ]
}

const fn head_norms(change: Change) -> [Rule; 2] {
    [
        Rule("self_attn.q_norm.weight", "attn_q_norm.weight", &[HEAD], change),
        Rule("self_attn.k_norm.weight", "attn_k_norm.weight", &[HEAD], change),
    ]
}
