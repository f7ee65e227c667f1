//! Lowers Einsum to transposes, sums and matrix products, one operand after another.

use tenon_ir::MAX_RANK;

use crate::framework::prelude::*;

/// Names an axis: a letter, or else how far from its end the axis lies in an ellipsis.
type Label = u8;
const LABELS: usize = 128;

/// The labels of a term, whose ellipsis stands for `ellipsis(letters)` axes.
fn parse_term(term: &str, ellipsis: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (head, tail) = term.split_once("...").unwrap_or((term, ""));
    let letters = head.bytes().chain(tail.bytes()).all(|byte| byte.is_ascii_alphabetic());
    ensure!(letters, "`{term}` must hold only letters and one ellipsis");
    let count = if head == term { 0 } else { ellipsis(head.len() + tail.len()) };
    Ok(head.bytes().chain((0..count as Label).rev()).chain(tail.bytes()).collect())
}

/// The labels of each operand, and of the result.
fn parse(equation: &str, ranks: &[usize]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation: String = equation.split_whitespace().collect();
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let count = left.split(',').count();
    ensure!(count == ranks.len(), "`{equation}` has {count} terms for {} operands", ranks.len());
    let (mut terms, mut uses) = (Vec::new(), [0usize; LABELS]);
    for (term, &rank) in left.split(',').zip(ranks) {
        let labels = parse_term(term, |letters| rank.saturating_sub(letters))?;
        ensure!(labels.len() == rank, "`{term}` does not fit an operand of rank {rank}");
        labels.iter().for_each(|&label| uses[usize::from(label)] += 1);
        terms.push(labels);
    }
    let ellipsis = uses[..MAX_RANK].iter().filter(|&&uses| uses > 0).count();
    let unique = (b'A'..=b'z').filter(|&letter| uses[usize::from(letter)] == 1).map(char::from);
    let implicit: String = "...".chars().chain(unique).collect();
    let output = parse_term(right.unwrap_or(&implicit), |_| ellipsis)?;
    for &label in &output {
        let is_free = std::mem::take(&mut uses[usize::from(label)]) > 0;
        ensure!(is_free, "`{}` is repeated in the result, or is in no operand", char::from(label));
    }
    Ok((terms, output))
}

/// A tensor with a label for each axis.
struct Term {
    value: ValueId,
    labels: Vec<Label>,
}

/// The size of the axes with each label.
struct Sizes(Vec<Size>);

impl Sizes {
    fn shape(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|&label| self.0[usize::from(label)].clone()).collect()
    }

    /// Records the sizes of a term, in which an axis of size 1 may broadcast.
    fn add(&mut self, b: &Builder, term: &Term) -> Result<()> {
        for (&label, size) in term.labels.iter().zip(b.sizes(term.value)) {
            let known = &mut self.0[usize::from(label)];
            let fits = size.equals(1) || known.equals(1) || size.equals(&*known);
            ensure!(
                fits,
                "an axis of {} has size {size}, but its label has size {known}",
                b.ty(term.value)
            );
            if known.equals(1) {
                *known = size;
            }
        }
        Ok(())
    }
}

impl Term {
    fn filter(&self, keep: impl Fn(Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| keep(label)).collect()
    }

    fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    /// The tensor with its axes in the order of `labels`, under `shape`.
    fn arranged(&self, b: &mut Builder, labels: &[Label], shape: Shape) -> Result<ValueId> {
        let axis = |label| self.labels.iter().position(|own| own == label);
        let moved = b.transpose(self.value, labels.iter().filter_map(axis).collect::<Vec<_>>())?;
        b.reshape(moved, shape)
    }

    /// Drops the axes of size 1, and takes the diagonal of those that share a label.
    fn simplified(self, b: &mut Builder, sizes: &Sizes) -> Result<Self> {
        let axes =
            self.labels.into_iter().zip(b.sizes(self.value)).filter(|(_, size)| !size.equals(1));
        let (mut labels, shape): (Vec<_>, Vec<_>) = axes.unzip();
        let mut value = b.reshape(self.value, shape)?;
        let twins = |labels: &[Label]| {
            (0..labels.len())
                .find_map(|j| Some([labels[..j].iter().position(|&l| l == labels[j])?, j]))
        };
        while let Some(twins) = twins(&labels) {
            let mut order: Vec<_> =
                (0..labels.len()).filter(|axis| !twins.contains(axis)).chain(twins).collect();
            let moved = b.transpose(value, &*order)?;
            order.pop();
            labels = order.iter().map(|&axis| labels[axis]).collect();
            let (sizes, last) = (sizes.shape(&labels), labels.len() - 1);
            let (mut flat, mut steps) = (sizes.clone(), vec![1; labels.len()]);
            (flat[last], steps[last]) = (&sizes[last] * &sizes[last], sizes[last].pin() + 1);
            let flat = b.reshape(moved, flat)?;
            value = b.slice(flat, vec![0.into(); labels.len()], steps, sizes)?;
        }
        Ok(Self { value, labels })
    }

    /// Sums over the axes that are not `needed`.
    fn summed(self, b: &mut Builder, needed: impl Fn(Label) -> bool) -> Result<Self> {
        let axes: Vec<_> =
            (0..self.labels.len()).filter(|&axis| !needed(self.labels[axis])).collect();
        if axes.is_empty() {
            return Ok(self);
        }
        let value = b.apply(ReduceSum { axes, keepdims: false }, &[self.value])?;
        Ok(Self { value, labels: self.filter(needed) })
    }

    /// The product with `other`, summed over the axes that are not `needed`.
    fn times(
        self,
        b: &mut Builder,
        other: Self,
        sizes: &Sizes,
        needed: impl Fn(Label) -> bool,
    ) -> Result<Self> {
        let left = self.summed(b, |label| needed(label) || other.has(label))?;
        let right = other.summed(b, |label| needed(label) || left.has(label))?;
        let batch = left.filter(|label| right.has(label) && needed(label));
        let inner = left.filter(|label| !needed(label));
        let (rows, columns) =
            (left.filter(|label| !right.has(label)), right.filter(|label| !left.has(label)));
        let mut matrices = |term: &Self, sides: [&[Label]; 2]| {
            let mut shape = sizes.shape(&batch);
            shape.extend(sides.map(|side| sizes.shape(side).iter().product::<Size>()));
            term.arranged(b, &[&batch, sides[0], sides[1]].concat(), shape)
        };
        let operands = [matrices(&left, [&rows, &inner])?, matrices(&right, [&inner, &columns])?];
        let product =
            if inner.is_empty() { b.apply(Mul, &operands)? } else { b.apply(MatMul, &operands)? };
        let labels = [batch, rows, columns].concat();
        Ok(Self { value: b.reshape(product, sizes.shape(&labels))?, labels })
    }
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (inputs, equation) = (cx.inputs()?, cx.required_attr::<String>("equation")?);
    let (terms, output) =
        parse(&equation, &inputs.iter().map(|&x| cx.rank(x)).collect::<Vec<_>>())?;
    let terms: Vec<_> =
        inputs.into_iter().zip(terms).map(|(value, labels)| Term { value, labels }).collect();
    let (mut sizes, mut last_use) = (Sizes(vec![1.into(); LABELS]), [0; LABELS]);
    terms.iter().try_for_each(|term| sizes.add(cx, term))?;
    let terms =
        terms.into_iter().map(|term| term.simplified(cx, &sizes)).collect::<Result<Vec<_>>>()?;
    for (index, labels) in terms.iter().map(|term| &term.labels).chain([&output]).enumerate() {
        labels.iter().for_each(|&label| last_use[usize::from(label)] = index);
    }
    let mut terms = terms.into_iter().enumerate();
    let (_, first) = terms.next().expect("a node has an operand");
    let product = terms.try_fold(first, |product, (index, term)| {
        product.times(cx, term, &sizes, |label| last_use[usize::from(label)] > index)
    })?;
    product.summed(cx, |label| output.contains(&label))?.arranged(cx, &output, sizes.shape(&output))
}

onnx_ops!("Einsum" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn einsum(equation: &str, inputs: &[&Tensor]) -> Result<Tensor> {
        let inputs: Vec<_> = inputs.iter().copied().cloned().collect();
        onnx("Einsum", 12, Attrs::new().with("equation", equation.to_owned()), &inputs)
    }

    #[test]
    fn equations_mean_what_they_do_in_numpy() {
        let (m, v) = (&tensor(&[2, 2], &[1, 2, 3, 4]), &tensor(&[2], &[1, 10]));
        let row = &tensor(&[1, 2], &[1, 10]);
        for (equation, inputs, expected) in [
            ("ba", &[m][..], tensor(&[2, 2], &[1, 3, 2, 4])),
            ("ii", &[m], tensor(&[], &[5])),
            ("...ii -> ...i", &[m], tensor(&[2], &[1, 4])),
            ("i,j", &[v, v], tensor(&[2, 2], &[1, 10, 10, 100])),
            ("ij,jk->k", &[m, m], tensor(&[2], &[22, 32])),
            ("...i,...i", &[m, row], tensor(&[2], &[21, 43])),
            ("i,ij,j->", &[v, m, v], tensor(&[], &[451])),
            ("ij->ji", &[row], tensor(&[2, 1], &[1, 10])),
        ] {
            assert_eq!(einsum(equation, inputs), Ok(expected), "{equation}");
        }
    }

    #[test]
    fn malformed_equations_are_errors() {
        for equation in ["i", "ij,jk", "ij->k", "ij->ii", "i.j", "...i...", "ii"] {
            assert!(einsum(equation, &[&varied(&[2, 3])]).is_err(), "{equation}");
        }
    }
}
