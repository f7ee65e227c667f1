//! The one kind of node that every tree is lowered to, and the integer keys that it compares.

use crate::batch::Features;
use crate::number::Number;

/// The column that leaves read. Its key is always zero.
pub const LEAF_COLUMN: u32 = 0;

/// A step of a walk, which takes no branch of the processor's.
///
/// A leaf is its own first child, and no operand is below its key. A walk that has ended therefore
/// stays where it is while the others beside it go on.
#[derive(Clone, Copy)]
pub struct Node {
    /// The greatest key that goes to the first child. A leaf keeps its weights here.
    pub operand: u64,
    pub column: u32,
    /// The second child follows it.
    pub first_child: u32,
}

impl Node {
    pub fn child(self, key: u64) -> u32 {
        self.first_child + u32::from(key > self.operand)
    }
}

/// Where a tree starts among the nodes.
#[derive(Clone, Copy)]
pub struct Tree {
    pub root: u32,
    /// The number of steps to its deepest leaf.
    pub depth: u32,
}

/// A feature as nodes read it. Those that send NaN to different sides read different columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Column {
    pub feature: usize,
    /// The key of NaN: [`BELOW_ALL`] or [`ABOVE_ALL`].
    pub missing: u64,
}

pub const BELOW_ALL: u64 = u64::MIN;
pub const ABOVE_ALL: u64 = u64::MAX;

/// An integer that sorts as the number does, strictly between [`BELOW_ALL`] and [`ABOVE_ALL`]. Both
/// zeros have the same key.
pub fn key(number: f64) -> u64 {
    let bits = (number + 0.0).to_bits();
    let sign = (bits.cast_signed() >> 63).cast_unsigned();
    bits ^ (sign | 1 << 63)
}

/// Writes a row's key in each column. Integers are rounded to `f32`, as they are in training.
pub fn write_keys<'a>(row: Features, columns: &[Column], keys: impl Iterator<Item = &'a mut u64>) {
    fn write<'a>(
        columns: &[Column],
        keys: impl Iterator<Item = &'a mut u64>,
        read: impl Fn(usize) -> f64,
    ) {
        for (slot, column) in keys.zip(columns) {
            let number = read(column.feature);
            *slot = if number.is_nan() { column.missing } else { key(number) };
        }
    }
    match row {
        Features::F16(row) => write(columns, keys, |feature| row[feature].into()),
        Features::F32(row) => write(columns, keys, |feature| row[feature].into()),
        Features::F64(row) => write(columns, keys, |feature| row[feature]),
        Features::I32(row) => write(columns, keys, |feature| row[feature].to_f32().into()),
        Features::I64(row) => write(columns, keys, |feature| row[feature].to_f32().into()),
    }
}
