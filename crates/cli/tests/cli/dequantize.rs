//! Back to floats, in each container.

use blockquant::Format;

use crate::faults::holding;
use crate::models::Model;
use crate::sandbox::Sandbox;

const UP: &str = "blk.0.ffn_up.weight";

pub fn floats(sandbox: &Sandbox, file: &str, name: &str) -> Vec<f32> {
    let (kind, bytes) = sandbox.tensor(file, name);
    let format: Format = kind.parse().unwrap();
    let mut values = vec![0.0; format.values_in(bytes.len()).unwrap()];
    format.decode(&bytes, &mut values).unwrap();
    values
}

fn quantized() -> Sandbox {
    let sandbox =
        holding(&Model::single(&[256, 3], Format::F32).with("output_norm.weight", &[5], Format::F32));
    sandbox.run("quantize in.gguf q.gguf Q4_K_M");
    sandbox
}

#[test]
fn each_container_gets_the_decoded_values() {
    let sandbox = quantized();
    let expected = floats(&sandbox, "q.gguf", UP);
    let bytes: &[u8] = bytemuck::cast_slice(&expected);
    assert!(sandbox.run("dequantize q.gguf f.gguf").contains("names and row order are GGUF's"));
    assert_eq!(sandbox.tensor("f.gguf", UP), ("F32".into(), bytes.into()));

    sandbox.run("dequantize q.gguf f.SafeTensors");
    let file = sandbox.read("f.SafeTensors");
    let tensors = safetensors::SafeTensors::deserialize(&file).unwrap();
    let up = tensors.tensor(UP).unwrap();
    assert_eq!((tensors.len(), up.shape(), up.data()), (2, &[3, 256][..], bytes));

    sandbox.run("dequantize q.gguf {tensor}.npy");
    sandbox.run(r"dequantize q.gguf one.npy --tensor blk\..*");
    let file = sandbox.read("one.npy");
    let array = npyz::NpyFile::new(&file[..]).unwrap();
    assert_eq!((array.shape().to_vec(), array.into_vec::<f32>().unwrap()), (vec![3, 256], expected));
    assert!(file == sandbox.read(&format!("{UP}.npy")));
    assert_eq!(npyz::NpyFile::new(&sandbox.read("output_norm.weight.npy")[..]).unwrap().shape(), [5]);
}

#[test]
fn half_precision_reaches_norms_only_outside_gguf() {
    let sandbox = quantized();
    sandbox.run("dequantize q.gguf h.gguf --type bf16");
    assert_eq!([UP, "output_norm.weight"].map(|name| sandbox.tensor("h.gguf", name).0), ["BF16", "F32"]);
    sandbox.run("dequantize q.gguf h.safetensors --type BF16");
    let file = sandbox.read("h.safetensors");
    let tensors = safetensors::SafeTensors::deserialize(&file).unwrap();
    assert!(tensors.iter().all(|(_, tensor)| tensor.dtype() == safetensors::Dtype::BF16));
    assert_eq!(tensors.tensor(UP).unwrap().data(), sandbox.tensor("h.gguf", UP).1);
}

#[test]
fn what_cannot_be_written_is_refused() {
    let sandbox = quantized();
    sandbox.refuses("dequantize q.gguf f.bin", &[".gguf, .safetensors or .npy"]);
    sandbox.refuses("dequantize q.gguf f.npy", &["one tensor, not 2", "--tensor"]);
    sandbox.refuses("dequantize q.gguf f.npy --type bf16", &["NumPy has no bf16"]);
    sandbox.refuses("dequantize q.gguf f.gguf --type q4_0", &["f32, f16 or bf16"]);
    sandbox.refuses("dequantize q.gguf f.gguf --tensor ffn_up", &["matches no tensor"]);
    sandbox.refuses("dequantize q.gguf q.gguf", &["same file"]);
    holding(&Model::empty("llama", 1).with("../x", &[2], Format::F32))
        .refuses("dequantize in.gguf {tensor}.npy", &["cannot be part"]);
}
