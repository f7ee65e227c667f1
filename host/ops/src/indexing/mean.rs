//! A scatter that averages, as scatters that add.

use crate::framework::prelude::*;

/// Appends a scatter that adds the updates to the data.
type Sum<'a> = &'a dyn Fn(&mut Builder, [ValueId; 2]) -> Result<ValueId>;

/// Integers are summed as two digits in this base, so that no sum overflows.
const BASE: f64 = (1_u64 << 32) as f64;

/// The mean of each element of the data and its updates. Integers round down.
pub fn lower(b: &mut Builder, operands: [ValueId; 2], sum: Sum) -> Result<ValueId> {
    shape::require_number(b.ty(operands[0]))?;
    let dtype = shape::same_dtype(&operands.map(|x| b.ty(x)))?;
    let wide = match dtype {
        DType::U64 => dtype,
        _ if dtype.is_float() => DType::F64,
        _ => DType::I64,
    };
    let [data, updates] = [b.cast(operands[0], wide)?, b.cast(operands[1], wide)?];
    let one = b.scalar(1, data)?;
    let ones = [b.expand(one, b.shape(data))?, b.expand(one, b.shape(updates))?];
    let counts = sum(b, ones)?;
    let mean = if dtype.is_float() {
        let totals = sum(b, [data, updates])?;
        b.apply(Div, &[totals, counts])?
    } else {
        long_division(b, [data, updates], counts, sum)?
    };
    b.cast(mean, dtype)
}

fn long_division(
    b: &mut Builder,
    operands: [ValueId; 2],
    counts: ValueId,
    sum: Sum,
) -> Result<ValueId> {
    let base = b.scalar(BASE, counts)?;
    let (data, updates) = (divide(b, operands[0], base)?, divide(b, operands[1], base)?);
    let (high, low) = (sum(b, [data.0, updates.0])?, sum(b, [data.1, updates.1])?);
    let (high, carry) = divide(b, high, counts)?;
    let (high, carry) = (b.apply(Mul, &[high, base])?, b.apply(Mul, &[carry, base])?);
    let low = b.apply(Add, &[carry, low])?;
    let low = b.apply(Div, &[low, counts])?;
    b.apply(Add, &[high, low])
}

/// The quotient, rounded down, and the remainder, for a positive divisor.
fn divide(b: &mut Builder, x: ValueId, divisor: ValueId) -> Result<(ValueId, ValueId)> {
    let rest = b.apply(Mod { fmod: false }, &[x, divisor])?;
    let multiple = b.apply(Sub, &[x, rest])?;
    Ok((b.apply(Div, &[multiple, divisor])?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    /// The mean of `x[0]`, as the data, and the rest of `x`. Another element gets no update.
    fn mean<T: Element>(x: [T; 3]) -> Tensor {
        let inputs = [vector(&x[..2]), vector(&[0_i64, 0]), vector(&x[1..])];
        let attrs = Attrs::new().with("reduction", "mean".to_owned());
        onnx("ScatterElements", 29, attrs, &inputs).unwrap()
    }

    #[test]
    fn the_data_counts_once_and_integers_round_down() {
        assert_eq!(mean([1_f32, 2., 4.5]), vector(&[2.5_f32, 2.]));
        assert_eq!(mean([-1_i8, -2, -4]), vector(&[-3_i8, -2]));
    }

    #[test]
    fn sums_do_not_overflow() {
        assert_eq!(mean([f32::MAX; 3]), vector(&[f32::MAX; 2]));
        assert_eq!(mean([u64::MAX; 3]), vector(&[u64::MAX; 2]));
        assert_eq!(mean([i64::MIN, i64::MIN, i64::MIN + 4]), vector(&[i64::MIN + 1, i64::MIN]));
    }
}
