//! Unique: the distinct slices along an axis.

use std::cmp::Ordering;

use crate::framework::prelude::*;
use crate::reduction::ranking::ascending;

/// Orders slices by their positions.
type Compare<'a> = &'a dyn Fn(usize, usize) -> Ordering;

fn lower(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let ((x, axis), sorted) = (super::slices(cx)?, cx.attr("sorted", true)?);
    let others = (0..cx.rank(x)).filter(|&other| other != axis);
    let perm: Vec<_> = [axis].into_iter().chain(others).collect();
    let rows = cx.transpose(x, perm)?;
    let rows = cx.known(rows)?;
    let (_, count, len) = shape::split_at_axis(rows.shape(), 0);
    let [firsts, inverse, counts] = with_number!(rows.dtype(), N => {
        let numbers = View::new(&rows).numbers::<N>()?;
        classify(cx, count, sorted, &|i, j| {
            let pairs = numbers[i * len..][..len].iter().zip(&numbers[j * len..]);
            let mut orders = pairs.map(|(&a, &b)| ascending(a, b));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })?
    });
    Ok(vec![cx.apply(Gather { axis }, &[x, firsts])?, firsts, inverse, counts])
}

/// Puts `count` slices into classes of equal ones. Gives each class's first slice, each slice's
/// class, and each class's size.
fn classify(b: &mut Builder, count: usize, sorted: bool, compare: Compare) -> Result<[ValueId; 3]> {
    let (mut order, mut inverse) = (Temporary::zeros(count)?, Temporary::zeros(count)?);
    order.iter_mut().enumerate().for_each(|(position, slot)| *slot = position);
    order.sort_unstable_by(|&i, &j| compare(i, j).then(i.cmp(&j)));
    let mut classes: Vec<_> = order.chunk_by(|&i, &j| compare(i, j).is_eq()).collect();
    if !sorted {
        classes.sort_unstable_by_key(|members| members[0]);
    }
    for (class, members) in classes.iter().enumerate() {
        members.iter().for_each(|&member| inverse[member] = class);
    }
    let (firsts, counts): (Vec<_>, Vec<_>) =
        classes.iter().map(|members| (members[0], members.len())).unzip();
    Ok([super::indices(b, &firsts)?, super::indices(b, &inverse)?, super::indices(b, &counts)?])
}

onnx_ops!(DataDependent: "Unique" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn unsorted_results_follow_first_appearance() {
        let x = [vector(&[2, 1, 1, 3, 4, 3])];
        let got = run_onnx(("Unique", 11), Attrs::new().with("sorted", false), &x, 4).unwrap();
        assert_eq!(got[0], vector(&[2, 1, 3, 4]));
        assert_eq!(
            got[1..],
            [&[0_i64, 1, 3, 4][..], &[0, 1, 1, 2, 3, 2], &[1, 2, 2, 1]].map(vector)
        );
    }

    #[test]
    fn slices_sort_like_words() {
        let x = [tensor(&[2, 4], &[1, 0, 1, 1, 5, 9, 2, 5])];
        let y = onnx("Unique", 11, Attrs::new().with("axis", -1_i64), &x).unwrap();
        assert_eq!(y, tensor(&[2, 3], &[0, 1, 1, 9, 2, 5]));
    }
}
