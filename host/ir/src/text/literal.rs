//! Tensors and attributes as text. Each reads back to the same bits.

use std::fmt;

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use half::{bf16, f16};

use super::scanner::{Quoted, Result, Scanner};
use crate::{Attr, DType, Tensor, TensorType};

/// The most elements that are written as numbers.
const MAX_SPELLED: usize = 64;

/// The most elements that one number may stand for.
const MAX_FILL: usize = 1 << 24;
/// The most that all such constants in one text may take.
const MAX_FILLED_BYTES: usize = 1 << 30;

/// The bits of one element. `0x…` gives a float's bits themselves, as a NaN's payload needs.
fn parse_element(text: &str, dtype: DType) -> Option<u64> {
    let width = 8 * dtype.size() as u32;
    let mask = u64::MAX >> (64 - width);
    if let Some(digits) = text.strip_prefix("0x").filter(|_| dtype.is_float()) {
        return u64::from_str_radix(digits, 16).ok().filter(|&bits| bits <= mask);
    }
    match dtype {
        DType::F16 => Some(f16::from_f32(text.parse().ok()?).to_bits().into()),
        DType::BF16 => Some(bf16::from_f32(text.parse().ok()?).to_bits().into()),
        DType::F32 => Some(text.parse::<f32>().ok()?.to_bits().into()),
        DType::F64 => Some(text.parse::<f64>().ok()?.to_bits()),
        DType::BOOL => match text {
            "false" | "0" => Some(0),
            "true" | "1" => Some(1),
            _ => None,
        },
        _ if dtype.is_signed() => {
            let bits = text.parse::<i64>().ok()? as u64;
            (sign_extend(bits, width) == bits as i64).then_some(bits & mask)
        }
        _ => text.parse().ok().filter(|&bits| bits <= mask),
    }
}

fn sign_extend(bits: u64, width: u32) -> i64 {
    (bits as i64) << (64 - width) >> (64 - width)
}

fn format_element(bits: u64, dtype: DType) -> String {
    let text = match dtype {
        DType::F16 => format!("{:?}", f16::from_bits(bits as u16).to_f32()),
        DType::BF16 => format!("{:?}", bf16::from_bits(bits as u16).to_f32()),
        DType::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        DType::F64 => format!("{:?}", f64::from_bits(bits)),
        DType::BOOL => (bits != 0).to_string(),
        _ if dtype.is_signed() => sign_extend(bits, 8 * dtype.size() as u32).to_string(),
        _ => bits.to_string(),
    };
    if parse_element(&text, dtype) == Some(bits) { text } else { format!("{bits:#x}") }
}

fn element(s: &mut Scanner, dtype: DType) -> Result<u64> {
    let start = *s;
    parse_element(s.atom(), dtype).ok_or_else(|| start.expected(format_args!("one {dtype}")))
}

/// Reads a list of elements, one element that fills the tensor, or its bytes in base64.
pub(super) fn parse_tensor(s: &mut Scanner, ty: &TensorType) -> Result<Tensor> {
    let start = *s;
    ty.check_limits().map_err(|error| start.error(error))?;
    let bytes_of = |bits: u64| bits.to_le_bytes().into_iter().take(ty.dtype.size());
    let bytes: Vec<u8> = if s.keyword("base64") {
        STANDARD.decode(s.quoted()?).map_err(|error| start.error(format!("base64: {error}")))?
    } else if s.eat("[") {
        let elements = s.list("]", |s| element(s, ty.dtype))?;
        let (needed, given) = (ty.elements(), elements.len());
        if needed != given {
            return Err(start.error(format!("{ty} has {needed} elements, not {given}")));
        }
        elements.into_iter().flat_map(bytes_of).collect()
    } else if s.eat("...") {
        return Err(start.error("this constant was left out when the graph was printed"));
    } else if ty.elements() > MAX_FILL {
        return Err(start.error(format!("one number fills up to {MAX_FILL} elements, not {ty}")));
    } else {
        s.filled_bytes += ty.byte_size();
        if s.filled_bytes > MAX_FILLED_BYTES {
            return Err(start.error("the constants that one number fills pass 1 GiB in all"));
        }
        bytes_of(element(s, ty.dtype)?).collect::<Vec<_>>().repeat(ty.elements())
    };
    Tensor::from_bytes(ty.clone(), &bytes).map_err(|error| start.error(error))
}

pub(super) fn write_tensor(f: &mut fmt::Formatter, tensor: &Tensor, abridge: bool) -> fmt::Result {
    let elements = tensor.bytes().chunks_exact(tensor.dtype().size()).map(|bytes| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        format_element(bits, tensor.dtype())
    });
    match elements.len() {
        1 if tensor.shape().is_empty() => write_series(f, elements),
        ..=MAX_SPELLED => write_list(f, elements),
        _ if abridge => f.write_str("..."),
        _ => write!(f, "base64 \"{}\"", Base64Display::new(tensor.bytes(), &STANDARD)),
    }
}

/// Reads an attribute. `true`, `false` and the name of an element type are integers, and a list
/// with one float in it is a list of floats.
pub(super) fn parse_attr(s: &mut Scanner) -> Result<Attr> {
    let start = *s;
    if !s.eat("[") {
        return scalar_attr(s);
    }
    let (mut ints, mut floats, mut texts) = (Vec::new(), Vec::new(), Vec::new());
    for item in s.list("]", scalar_attr)? {
        match item {
            Attr::Int(int) => {
                ints.push(int);
                floats.push(int as f32);
            }
            Attr::Float(float) => floats.push(float),
            Attr::Text(text) => texts.push(text),
            _ => unreachable!("lists do not nest"),
        }
    }
    match texts.is_empty() {
        true if ints.len() == floats.len() => Ok(Attr::Ints(ints)),
        true => Ok(Attr::Floats(floats)),
        false if floats.is_empty() => Ok(Attr::Texts(texts)),
        false => Err(start.error("this list mixes texts and numbers")),
    }
}

fn scalar_attr(s: &mut Scanner) -> Result<Attr> {
    if s.peek() == Some('"') {
        return s.quoted().map(Attr::Text);
    }
    let start = *s;
    let text = s.atom();
    let int = (text.parse().ok())
        .or_else(|| text.parse::<bool>().ok().map(i64::from))
        .or_else(|| DType::from_name(text).map(DType::code));
    let float = || parse_element(text, DType::F32).map(|bits| f32::from_bits(bits as u32));
    (int.map(Attr::Int).or_else(|| float().map(Attr::Float)))
        .ok_or_else(|| start.expected("a number, a quoted text or a list"))
}

pub(super) fn write_attr(f: &mut fmt::Formatter, name: &str, attr: &Attr) -> fmt::Result {
    let float = |value: &f32| format_element(value.to_bits().into(), DType::F32);
    match attr {
        Attr::Int(code) => match DType::from_code(*code) {
            Some(dtype) if name == "to" || name.ends_with("dtype") => write!(f, "{dtype}"),
            _ => write!(f, "{code}"),
        },
        Attr::Float(value) => f.write_str(&float(value)),
        Attr::Text(text) => write!(f, "{}", Quoted(text)),
        Attr::Ints(values) => write_list(f, values),
        Attr::Floats(values) => write_list(f, values.iter().map(float)),
        Attr::Texts(texts) => write_list(f, texts.iter().map(|text| Quoted(text))),
    }
}

pub(super) fn write_series(
    f: &mut fmt::Formatter,
    items: impl IntoIterator<Item: fmt::Display>,
) -> fmt::Result {
    let separators = std::iter::once("").chain(std::iter::repeat(", "));
    separators.zip(items).try_for_each(|(separator, item)| write!(f, "{separator}{item}"))
}

pub(super) fn write_list(
    f: &mut fmt::Formatter,
    items: impl IntoIterator<Item: fmt::Display>,
) -> fmt::Result {
    f.write_str("[")?;
    write_series(f, items)?;
    f.write_str("]")
}
