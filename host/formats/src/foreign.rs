//! Names the files that people mistake for an ONNX model, and says what to do with each.

use tenon_plugin_api::{Result, bail};

/// Fails if a file that starts with these bytes is of such a kind.
pub(crate) fn refuse(head: &[u8]) -> Result<()> {
    match head {
        _ if is_lfs_pointer(head) => {
            bail!("is a Git LFS pointer, not the model itself: run `git lfs pull` to fetch that")
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => bail!(
            "is in ONNX Runtime's own `.ort` format: give Tenon the `.onnx` file that it was converted from"
        ),
        [b'G', b'G', b'U', b'F', ..] => bail!(
            "is a GGUF file, which holds weights but no graph: ONNX Runtime GenAI's model builder makes an \
             ONNX model from it"
        ),
        _ if is_safetensors(head) => bail!(
            "is a safetensors file, which holds weights but no graph: export its model with \
             `torch.onnx.export`, or with ONNX Runtime GenAI's model builder"
        ),
        _ => Ok(()),
    }
}

pub(crate) fn is_lfs_pointer(head: &[u8]) -> bool {
    head.starts_with(b"version https://git-lfs")
}

/// Such a file starts with the length of its header, which is far below 2⁴⁰, and then the header.
pub(crate) fn is_safetensors(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, _, 0, 0, 0, b'{', b'"' | b' ' | b'\n' | b'}', ..])
}
