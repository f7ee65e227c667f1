//! The patterns, and the Add and the activation that follow a match's first node.

use tenon_plugin_api::sdk::{Chain, Group, Node, Operand, Pattern, ValueId};
use tenon_plugin_api::{Result, ensure, error, ops};

use crate::bug::Bug;
use crate::elementwise::{Function, function};
use crate::program::Kernel;
use crate::walk::{Walk, count};

pub fn patterns() -> Vec<Pattern> {
    let heads = [("dense", &["MatMul", "Gemm"][..]), ("conv", &["Conv"]), ("affine", &["Mul"])];
    let chain = |(name, ops)| {
        let sum = Chain::new(name, ops).maybe(&["Add"], &[Operand::ANY]);
        sum.maybe(&["Relu", "Clip", "Sigmoid", "Gelu"], &[]).patterns()
    };
    heads.into_iter().flat_map(chain).collect()
}

pub fn with_epilogue(bug: Bug, group: Group, head: Kernel) -> Result<Kernel> {
    let (first, root) = (group.first(), group.root());
    ensure!(first.output(0).shape() == root.output(0).shape(), "the Add enlarges the result");
    let add = group.nodes().find(|node| node.is::<ops::Add>());
    let late = bug == Bug::ResidualAfterActivation
        && first.is::<ops::Conv>()
        && add.is_some_and(|add| add.input(0).shape() == add.input(1).shape());
    let addend = add.map(|add| addend(bug, group, add)).transpose()?;
    let activation: Function = match root.op() {
        "Add" => Box::new(|x| x),
        "Clip" if bug == Bug::FusedClipFromZero => {
            let max = root.decode::<ops::Clip>()?.max;
            Box::new(move |x| x.clamp(max.min(0.0), max))
        }
        _ => function(bug, root)?,
    };
    Ok(Box::new(move |values, out| {
        head(values, out)?;
        let addend = addend.as_ref().map(|(id, walk)| (values.floats(*id), walk));
        for (i, y) in out.iter_mut().enumerate() {
            *y = match addend {
                Some((addend, walk)) if late => activation(*y) + addend[walk.at(i)],
                Some((addend, walk)) => activation(*y + addend[walk.at(i)]),
                None => activation(*y),
            };
        }
        Ok(())
    }))
}

fn addend(bug: Bug, group: Group, add: Node) -> Result<(ValueId, Walk)> {
    add.attrs()?.allow_only(&[])?;
    let outside = add.inputs().find(|&value| !group.computes(value));
    let value = if bug == Bug::FusedAddendSecond { Some(add.input(1)) } else { outside };
    let value = value.ok_or_else(|| error!("the Add has no operand from outside"))?;
    let (first, shape) = (group.first(), add.output(0).shape());
    let scale = first.input(1).shape();
    let walk = match (bug, first.op(), value.shape()) {
        (Bug::FusedColumnAsRow, "MatMul" | "Gemm", [.., 1]) => Walk::cyclic(value.elements()),
        (Bug::FusedAddendFirstSample, "Conv", &[_, channels, 1, 1]) => {
            Walk::broadcast(&[channels, 1, 1], shape)
        }
        (Bug::ShiftUsesScaleStrides, "Mul", own) if count(own).max(count(scale)) < count(shape) => {
            Walk::broadcast(scale, shape)
        }
        (_, _, own) => Walk::broadcast(own, shape),
    };
    Ok((value.id(), walk))
}
