//! Integers of fewer than eight bits, which become bytes only if something reads them so.

use std::sync::OnceLock;

/// Fields of `bits`, of which the first is in the first byte's lowest bits.
pub(crate) struct Narrow<Packed> {
    pub bits: usize,
    pub packed: Packed,
    is_signed: bool,
    count: usize,
    widened: OnceLock<Vec<u8>>,
}

impl<Packed> Narrow<Packed> {
    pub fn new(bits: usize, is_signed: bool, count: usize, packed: Packed) -> Self {
        Self { bits, packed, is_signed, count, widened: OnceLock::new() }
    }

    /// A byte for each field, given the bytes of `packed`.
    pub fn widened(&self, packed: &[u8]) -> &[u8] {
        let spare = 8 - self.bits;
        let byte = |bit: usize| {
            let top = packed[bit / 8] << (spare - bit % 8);
            if self.is_signed { (top as i8 >> spare) as u8 } else { top >> spare }
        };
        self.widened.get_or_init(|| (0..self.count).map(|index| byte(index * self.bits)).collect())
    }
}
