//! Tensors that are never quantized, because they are tiny, sensitive, or not multiplied as matrices.

use Pattern::{Contains, Is, StartsWith};

enum Pattern {
    Is(&'static [&'static str]),
    StartsWith(&'static [&'static str]),
    Contains(&'static [&'static str]),
}

const EVERY: &[&str] = &[];

/// The architectures to which each pattern applies.
#[rustfmt::skip]
const EXCLUSIONS: &[(&[&str], Pattern)] = &[
    (EVERY, Is(&["position_embd.weight", "token_types.weight"])),
    (EVERY, StartsWith(&["a.conv1d.", "a.gen.wav.quant."])),
    (EVERY, Contains(&[
        // Norms, routers and small projections
        "_norm.weight", "ffn_gate_inp.weight", "ffn_gate_tid2eid.weight", "engram_gate.weight", "altup",
        "laurel", "per_layer_model_proj", "indexer.k_proj.weight", "indexer.q_proj.weight", "attn_rel_b.weight",
        // Convolutions
        "ssm_conv1d", "shortconv.conv.weight", "conv2d_spatial.weight", "conv_dw",
        // RWKV
        "time_mix_first.weight", "time_mix_w0.weight", "time_mix_w1.weight", "time_mix_w2.weight",
        "time_mix_v0.weight", "time_mix_v1.weight", "time_mix_v2.weight", "time_mix_a0.weight",
        "time_mix_a1.weight", "time_mix_a2.weight", "time_mix_g1.weight", "time_mix_g2.weight",
        "time_mix_decay_w1.weight", "time_mix_decay_w2.weight", "time_mix_lerp_fused.weight",
        // Vision and audio
        ".position_embd", "sam.pos_embd", "sam.neck.", "sam.net_", ".rel_pos", ".patch_embd", ".patch_merger",
        "a.rvq.codebook", "mm.a.code_embd",
    ])),
    (&["glm5-next", "kimi-k31"], Contains(&["indexer.attn_q_b", "indexer.attn_k", "indexer.proj"])),
    (&["glm5-next", "metis16", "xing4_0"], Contains(&["hc_"])),
    (&["glm5-next"], Contains(&[
        "indexer_compressor_gate", "indexer_compressor_ape", "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight",
        "ssm_g_b.weight", "ssm_beta.weight", "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight",
    ])),
    (&["inkling2", "inkling2_loop"], Contains(&[
        "_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_",
    ])),
    (&["limite"], Contains(&["attn_gate.weight", "attn_ve_gate.weight", "mudd_"])),
    (&["metis16"], StartsWith(&["depth_mem_", "cont_"])),
    (&["metis16"], Contains(&["stream_embd", "attn_pass_lora", "ffn_exp_embd"])),
    (&["vllm-decision2"], StartsWith(&["decision."])),
    (&["zaya1"], Contains(&["ffn_router_", "cca_conv_grp"])),
];

/// The part of `name` that keeps the tensor from being quantized, if any.
pub(super) fn find(architecture: &str, name: &str) -> Option<&'static str> {
    let applies = |architectures: &[&str]| architectures.is_empty() || architectures.contains(&architecture);
    EXCLUSIONS.iter().filter(|(architectures, _)| applies(architectures)).find_map(|(_, pattern)| {
        match pattern {
            Is(names) => names.iter().copied().find(|&whole| name == whole),
            StartsWith(starts) => starts.iter().copied().find(|start| name.starts_with(start)),
            Contains(parts) => parts.iter().copied().find(|part| name.contains(part)),
        }
    })
}
