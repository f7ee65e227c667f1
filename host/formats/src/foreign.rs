//! Names the files that people mistake for an ONNX model, and says what to do with each.

use tenon_plugin_api::{Result, bail};

/// Fails if a file that starts with these bytes is of such a kind.
pub(crate) fn refuse(head: &[u8]) -> Result<()> {
    match head {
        _ if head.starts_with(b"version https://git-lfs") => {
            bail!("is a Git LFS pointer, not the model itself: run `git lfs pull` to fetch that")
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => bail!(
            "is in ONNX Runtime's own `.ort` format: give Tenon the `.onnx` file that it was converted from"
        ),
        [b'G', b'G', b'U', b'F', ..] => bail!(
            "is a GGUF file, which holds weights but no graph: ONNX Runtime GenAI's model builder makes an \
             ONNX model from it"
        ),
        // The length of its header, which is far below 2⁴⁰, and the start of that.
        [_, _, _, _, _, 0, 0, 0, b'{', b'"' | b' ' | b'\n' | b'}', ..] => bail!(
            "is a safetensors file, which holds weights but no graph: export its model with \
             `torch.onnx.export`, or with ONNX Runtime GenAI's model builder"
        ),
        _ => Ok(()),
    }
}
