//! Operators on two tensors that broadcast.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Operator, Result, ops, register};

use super::Builder;
use crate::program::{Algorithm, Primitive};
use crate::tensor::{Desc, Tensor, is_one};

register!(
    Builder,
    rule::<ops::Add>(Algorithm::ADD),
    rule::<ops::Sub>(Algorithm::SUB),
    rule::<ops::Mul>(Algorithm::MUL),
    rule::<ops::Div>(Algorithm::DIV),
    rule::<ops::Max>(Algorithm::MAX),
    rule::<ops::Min>(Algorithm::MIN),
);

fn rule<O: Operator>(algorithm: Algorithm) -> OpRule<Builder, O> {
    OpRule::new(move |out, _, node| lower(out, algorithm, node))
}

fn lower(out: &mut Builder, algorithm: Algorithm, node: Node) -> Result<()> {
    let (a, b) = (out.get(node.input(0))?, out.get(node.input(1))?);
    let mut y = out.binary(algorithm, &a, &b);
    if matches!(algorithm, Algorithm::MAX | Algorithm::MIN) {
        y = out.restore_nan(y, &a);
        y = out.restore_nan(y, &b);
    }
    out.set(node.output(0), y);
    Ok(())
}

impl Builder {
    /// Combines two tensors, in the layout of the larger one.
    pub fn binary(&mut self, algorithm: Algorithm, a: &Tensor, b: &Tensor) -> Tensor {
        let rank = a.rank().max(b.rank());
        let mut operands = [a.with_rank(rank), b.with_rank(rank)];
        let [a, b] = &operands;
        let shape: Vec<_> = a.shape().iter().zip(b.shape()).map(|(a, b)| broadcast(a, b)).collect();
        let weight = |tensor: &Tensor| (tensor.desc.elements().hint(), !self.is_constant(tensor));
        let second_leads = weight(b) > weight(a);
        let layout = if second_leads { b } else { a }.desc.layout();
        // The fast kernels broadcast only the second operand.
        if second_leads && !matches!(algorithm, Algorithm::SUB | Algorithm::DIV) {
            operands.reverse();
        }
        let [a, b] = operands.map(|operand| self.arrange(&operand, &layout));
        let [a_shape, b_shape, y_shape] =
            merge_axes(&layout.permute(a.shape()), &layout.permute(b.shape()));
        let sources = vec![a.view(Desc::plain(&a_shape)), b.view(Desc::plain(&b_shape))];
        let y = self.call(Primitive::Binary(algorithm), sources, Desc::plain(&y_shape));
        y.view(Desc::new(&shape, &layout))
    }
}

/// The shapes of two operands and their result, with neighbours that broadcast alike merged.
/// oneDNN has fast kernels for few patterns of broadcasting, and this finds them in any layout.
fn merge_axes(a: &[Size], b: &[Size]) -> [Vec<Size>; 3] {
    let mut axes: Vec<[Size; 3]> = Vec::new();
    for (a, b) in a.iter().zip(b).filter(|(a, b)| !is_one(a) || !is_one(b)) {
        match axes.last_mut() {
            Some([x, y, z]) if (is_one(x), is_one(y)) == (is_one(a), is_one(b)) => {
                (*x, *y, *z) = (&*x * a, &*y * b, &*z * broadcast(a, b));
            }
            _ => axes.push([a.clone(), b.clone(), broadcast(a, b)]),
        }
    }
    [0, 1, 2].map(|which| axes.iter().map(|sizes| sizes[which].clone()).collect())
}

fn broadcast(a: &Size, b: &Size) -> Size {
    if is_one(a) { b } else { a }.clone()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::sizes;

    #[test]
    fn a_scale_for_each_channel_becomes_a_row() {
        let merged = merge_axes(&sizes![1, 7, 7, 96], &sizes![1, 1, 1, 96]);
        assert_eq!(merged, [sizes![49, 96], sizes![1, 96], sizes![49, 96]]);
    }
}
