//! Random damage to bytes, for the tests of parsers and for the fuzzer.

use fastrand::Rng;

/// Numbers at which sizes overflow, and words of the text form and of JSON.
const WORDS: &str = "0 -1 1 33 255 65536 2147483648 4294967295 9223372036854775807 \
    -9223372036854775808 18446744073709551615 1e39 NaN null [] {} \"\" _ ? ( ) [ ] { } | , = %1 \
    f16 bool i64 u8 layout opset from return Composite Region If Loop Reshape";

/// Makes one small change, which may bring in a piece of `donor`.
pub fn mutate(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    if bytes.is_empty() {
        return bytes.push(rng.u8(..));
    }
    let (at, from) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
    let word_at = |bytes: &[u8], at: usize| {
        let is_apart = |byte: &u8| !byte.is_ascii_alphanumeric();
        let start = bytes[..at].iter().rposition(is_apart).map_or(0, |it| it + 1);
        start..bytes[at..].iter().position(is_apart).map_or(bytes.len(), |it| at + it)
    };
    match rng.u8(..16) {
        0..3 => bytes[at] ^= 1 << rng.u8(..8),
        3..6 => bytes[at] = rng.choice([0, 1, 2, 0x7f, 0x80, 0xff, b'-', b'0', b'9']).unwrap(),
        6 => bytes.insert(at, bytes[from]),
        7 => drop(bytes.remove(at)),
        8 => bytes.truncate(at + 1),
        9 => bytes[at] = bytes[from],
        10..13 => {
            let word = rng.choice(WORDS.split(' ').collect::<Vec<_>>()).unwrap();
            bytes.splice(word_at(bytes, at), word.bytes());
        }
        13 | 14 if !donor.is_empty() => {
            let word = &donor[word_at(donor, rng.usize(..donor.len()))];
            bytes.splice(word_at(bytes, at), word.iter().copied());
        }
        _ => {
            let piece = &donor[rng.usize(..=donor.len())..];
            bytes.splice(at..at, piece.iter().copied().take(rng.usize(..200)));
        }
    }
}
