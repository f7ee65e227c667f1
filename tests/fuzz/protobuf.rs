//! Damage to one field of a Protocol Buffers message, after which the lengths around it still fit.

use std::ops::Range;

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};
use tenon_tests::mutate;

/// Where a field lies, where its value starts, and its payload if it has a length.
type Field = (Range<usize>, usize, Option<Range<usize>>);

fn fields(bytes: &[u8]) -> Option<Vec<Field>> {
    let (mut rest, mut fields) = (bytes, Vec::new());
    while !rest.is_empty() {
        let start = bytes.len() - rest.len();
        let kind = decode_varint(&mut rest).ok()? & 7;
        let value = bytes.len() - rest.len();
        let length = match kind {
            0 => decode_varint(&mut rest).ok().map(|_| 0)?,
            1 => 8,
            2 => decode_varint(&mut rest).ok()? as usize,
            5 => 4,
            _ => return None,
        };
        rest = rest.get(length..)?;
        let end = bytes.len() - rest.len();
        fields.push((start..end, value, (kind == 2).then_some(end - length..end)));
    }
    Some(fields).filter(|fields| !fields.is_empty())
}

pub fn damage(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let Some(fields) = fields(bytes).filter(|_| rng.u8(..30) > 0) else {
        return mutate(bytes, donor, rng);
    };
    let at = rng.usize(..bytes.len());
    let (whole, value, payload) = fields.into_iter().find(|it| it.0.contains(&at)).unwrap();
    let mut new = Vec::new();
    match (rng.u8(..12), payload) {
        (0, _) => return drop(bytes.drain(whole)),
        (1, _) => return bytes.extend_from_within(whole),
        (_, Some(payload)) => {
            let mut inner = bytes[payload].to_vec();
            damage(&mut inner, donor, rng);
            encode_varint(inner.len() as u64, &mut new);
            new.extend(inner);
        }
        (_, None) => {
            let edges = [0, 1, rng.u64(..30), 1 << rng.u8(..64), u64::MAX, i64::MAX as u64];
            encode_varint(rng.choice(edges).unwrap(), &mut new);
        }
    }
    bytes.splice(value..whole.end, new);
}
