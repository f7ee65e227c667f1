//! Named tensors in NumPy's `.npz` format: a zip archive of `.npy` files.

use std::io::BufReader;
use std::path::Path;

use tenon_ir::Tensor;
use tenon_plugin_api::{Result, ensure, error};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::disk::{FileError, in_file, open_regular, write_atomically};
use crate::npy;

/// Tensors under a model's own names.
pub type NamedTensors = Vec<(String, Tensor)>;

/// Deflate cannot shrink data more than this many times, so a larger claim is not worth allocating.
const MAX_DEFLATION: u64 = 1032;

/// The arrays in an `.npz` file, in its order. Nothing is unpickled.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>, FileError> {
    let path = path.as_ref();
    in_file(path, || {
        let file = open_regular(path)?;
        let most = file.metadata()?.len() * MAX_DEFLATION;
        let mut archive = ZipArchive::new(BufReader::new(file))
            .map_err(|error| error!("is cut short, or not from `numpy.savez` ({error})"))?;
        let count = archive.len();
        let read = |index| {
            let mut entry = archive.by_index(index)?;
            let (name, size) = (entry.name()?.into_owned(), entry.size());
            let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
            ensure!(size <= most, "array `{name}` claims {size} bytes, more than the file holds");
            let tensor = npy::read(&mut entry, size);
            Ok((
                name.clone(),
                tensor.map_err(|error| error.context(format_args!("array `{name}`")))?,
            ))
        };
        (0..count).map(read).collect()
    })
}

/// Writes an uncompressed `.npz` file, atomically. A name that repeats with the same tensor, as a
/// model's outputs may, is written once.
pub fn write_npz(path: impl AsRef<Path>, arrays: &[(String, Tensor)]) -> Result<(), FileError> {
    write_atomically(path.as_ref(), |file| {
        let mut archive = ZipWriter::new(file);
        let mut written = rustc_hash::FxHashMap::default();
        for (name, tensor) in arrays {
            if let Some(earlier) = written.insert(name, tensor) {
                ensure!(earlier == tensor, "two different arrays are named `{name}`");
                continue;
            }
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(tensor.bytes().len() >= 1 << 31);
            archive.start_file(format!("{name}.npy"), options)?;
            npy::write(&mut archive, tensor)?;
        }
        archive.finish()?;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use tenon_ir::{DType, TensorType};

    use super::*;

    fn arrays() -> Vec<(String, Tensor)> {
        let shapes: [&[usize]; 3] = [&[], &[2, 0], &[3, 1, 2]];
        let types = DType::ALL.iter().flat_map(|&dtype| shapes.map(|s| TensorType::new(dtype, s)));
        let array = |ty: TensorType| {
            let bytes: Vec<u8> = (0..ty.byte_size() as u8).collect();
            (format!("/../é {ty}"), Tensor::from_bytes(ty, &bytes).unwrap())
        };
        types.map(array).collect()
    }

    #[test]
    fn every_type_comes_back_under_any_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.npz");
        write_npz(&path, &arrays()).unwrap();
        assert_eq!(read_npz(&path).unwrap(), arrays());
    }

    #[test]
    fn a_changed_element_fails_the_checksum() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.npz");
        write_npz(&path, &[("x".into(), Tensor::new([4], b"abcd").unwrap())]).unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        let data = bytes.windows(4).position(|window| window == b"abcd").unwrap();
        bytes[data] = b'z';
        std::fs::write(&path, bytes).unwrap();
        let reason = read_npz(&path).unwrap_err().reason;
        assert!(reason.starts_with("array `x`") && reason.contains("checksum"), "{reason}");
    }
}
