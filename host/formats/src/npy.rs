//! One array in NumPy's `.npy` format.

use std::io::{Read, Write};

use tenon_ir::{DType, Tensor, TensorType};
use tenon_plugin_api::{Result, bail, ensure, error};

pub(crate) const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// NumPy's own limit on a header's length.
const MAX_HEADER: u32 = 10_000;

/// NumPy has no bf16. It saves the one from `ml_dtypes` as two opaque bytes, and so does Tenon.
const CODES: [(DType, &str); 13] = [
    (DType::BOOL, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::BF16, "V2"),
];

struct Header {
    ty: TensorType,
    big_endian: bool,
    fortran_order: bool,
}

/// Reads an array that takes `size` bytes with its header.
pub(crate) fn read(reader: &mut dyn Read, size: u64) -> Result<Tensor> {
    let mut reader = reader.take(size);
    let Header { mut ty, big_endian, fortran_order } = read_header(&mut reader)?;
    ty.check_limits()?;
    let (needed, given) = (ty.byte_size() as u64, reader.limit());
    ensure!(needed == given, "{ty} takes {needed} bytes, but the data has {given}");
    if fortran_order {
        ty.shape.reverse();
    }
    let mut tensor = Tensor::zeros(ty.clone())?;
    let bytes = tensor.bytes_mut().expect("a new tensor is not shared");
    reader.read_exact(bytes)?;
    // An archive checks its checksum when it is read past the end.
    ensure!(reader.into_inner().read(&mut [0])? == 0, "the data goes on past {ty}");
    if big_endian {
        bytes.chunks_exact_mut(ty.dtype.size()).for_each(<[u8]>::reverse);
    }
    if ty.dtype == DType::BOOL {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if fortran_order {
        return tenon_ops::permute(&tensor, &(0..ty.rank()).rev().collect::<Vec<_>>());
    }
    Ok(tensor)
}

fn read_header(reader: &mut dyn Read) -> Result<Header> {
    let (mut start, mut len) = ([0; 8], [0; 4]);
    ensure!(reader.read_exact(&mut start).is_ok() && start.starts_with(MAGIC), "is not an array");
    match start[6] {
        1 => reader.read_exact(&mut len[..2])?,
        2 | 3 => reader.read_exact(&mut len)?,
        version => bail!("is in version {version} of the .npy format; Tenon reads 1 to 3"),
    }
    let len = u32::from_le_bytes(len);
    ensure!(len <= MAX_HEADER, "its header of {len} bytes is above the limit of {MAX_HEADER}");
    let mut text = vec![0; len as usize];
    reader.read_exact(&mut text)?;
    parse_header(&String::from_utf8_lossy(&text).replace('"', "'").replace(' ', ""))
}

/// Reads `{'descr':'<f4','fortran_order':False,'shape':(2,3),}`.
fn parse_header(text: &str) -> Result<Header> {
    let field = |key: &str, open: &str, close: &[char]| {
        let value = text
            .split_once(&format!("'{key}':{open}"))
            .and_then(|(_, rest)| rest.split_once(close));
        value.map(|(value, _)| value).ok_or_else(|| error!("its header has no plain `{key}`"))
    };
    let descr = field("descr", "'", &['\''])?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let Some(&(dtype, _)) = CODES.iter().find(|(_, known)| *known == code) else {
        bail!("its element type `{descr}` is not a boolean, an integer or a float that Tenon has");
    };
    let fortran_order = match field("fortran_order", "", &[',', '}'])? {
        "True" => true,
        "False" => false,
        other => bail!("its `fortran_order` is `{other}`"),
    };
    let sizes = field("shape", "(", &[')'])?;
    let shape = sizes.split_terminator(',').map(str::parse).collect::<Result<Vec<usize>, _>>();
    let ty = TensorType::new(dtype, shape.map_err(|_| error!("its shape is ({sizes})"))?);
    Ok(Header { ty, big_endian: descr.starts_with('>'), fortran_order })
}

pub(crate) fn write(writer: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let code = CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
    let (_, code) = code.ok_or_else(|| error!("NumPy has no {}", tensor.dtype()))?;
    let sizes: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // The format pads the header so that the data starts at a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let len = (before + header.len() + 1).next_multiple_of(64) - before;
    writer.write_all(MAGIC)?;
    writer.write_all(&[1, 0])?;
    writer.write_all(&u16::try_from(len)?.to_le_bytes())?;
    writeln!(writer, "{header:0$}", len - 1)?;
    Ok(writer.write_all(tensor.bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn array(descr: &str, order: &str, shape: &str, data: &[u8]) -> Result<Tensor> {
        let header =
            format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
        let file = [MAGIC, &[1, 0, header.len() as u8, 0][..], header.as_bytes(), data].concat();
        read(&mut &file[..], file.len() as u64)
    }

    #[test]
    fn big_endian_columns_become_little_endian_rows() {
        let tensor = array("'>i2'", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]);
        assert_eq!(tensor.unwrap(), Tensor::new([2, 3], &[1i16, 2, 3, 4, 5, 256]).unwrap());
    }

    #[test]
    fn headers_that_lie_or_hold_no_tensor_are_refused() {
        for (descr, shape, reason) in [
            ("'<f4'", "(3,)", "f32[3] takes 12 bytes, but the data has 4"),
            ("'<f4'", "(4294967296, 4294967296)", "is too large"),
            ("'<f4'", "(-1,)", "its shape is (-1,)"),
            ("'|O'", "()", "element type `|O`"),
            ("[('a', '<f4')]", "()", "no plain `descr`"),
        ] {
            let error = array(descr, "False", shape, &[0; 4]).unwrap_err();
            assert!(error.message().contains(reason), "{error}");
        }
    }
}
