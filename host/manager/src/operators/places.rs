//! Where a node's operands and results stand in the lists of a call, which have every declared port.

use tenon_ir::Tensor;
use tenon_ops::Arrangement;
use tenon_plugin_api::kernel::{Declaration, Port};
use tenon_plugin_api::{Result, ensure, error};

/// One input of a call.
pub(super) struct Place<'a> {
    pub port: &'a Port,
    /// The index of its operand, unless it is absent.
    pub operand: Option<usize>,
    /// Its contents, if they decide a shape. They count, whatever the operand holds.
    pub contents: Option<&'a Tensor>,
}

/// The inputs of a call, for a node with this many operands.
pub(super) fn inputs<'a>(
    declaration: &'a Declaration,
    arrangement: &'a Arrangement,
    count: usize,
) -> Result<Vec<Place<'a>>> {
    let ports = &declaration.inputs;
    let listed = count + arrangement.absent.len();
    let (least, most) = arity(ports);
    ensure!(
        (least..=most).contains(&listed),
        "takes {} operands, not {listed}",
        range(least, most)
    );
    let mut operands = 0..count;
    let mut place = |position: usize| {
        let port = Port::at(ports, position);
        let operand = (!arrangement.absent.contains(&position)).then(|| operands.next()).flatten();
        let may_be_absent = port.traits.optional && !port.traits.variadic;
        ensure!(operand.is_some() || may_be_absent, "input `{}` is missing", port.name);
        let contents = match operand.filter(|_| port.traits.decides_shape) {
            Some(_) => {
                let found = arrangement.contents.iter().find(|(own, _)| *own == position);
                Some(&found.ok_or_else(|| error!("the contents of `{}` are unknown", port.name))?.1)
            }
            None => None,
        };
        Ok(Place { port, operand, contents })
    };
    let places = (0..listed.max(fixed(ports))).map(&mut place).collect::<Result<_>>()?;
    ensure!(operands.is_empty(), "its absent operands are not among its inputs");
    Ok(places)
}

/// For each output of a call, whether the node has it. Those that it has come first.
pub(super) fn outputs(declaration: &Declaration, listed: Option<usize>) -> Result<Vec<bool>> {
    let ports = &declaration.outputs;
    let (least, most) = arity(ports);
    let listed = listed.unwrap_or(ports.len());
    ensure!(listed <= most, "{listed} outputs are too many");
    let wanted = listed.max(least);
    Ok((0..wanted.max(fixed(ports))).map(|position| position < wanted).collect())
}

/// The most tensors that a variadic port stands for.
const MOST_TENSORS: usize = 1 << 16;

/// The fewest and the most tensors that a node lists for these ports.
fn arity(ports: &[Port]) -> (usize, usize) {
    let least = ports.iter().rposition(|port| !port.traits.optional).map_or(0, |last| last + 1);
    (least, if fixed(ports) < ports.len() { MOST_TENSORS } else { ports.len() })
}

/// How many of the ports stand for one tensor each.
fn fixed(ports: &[Port]) -> usize {
    ports.iter().filter(|port| !port.traits.variadic).count()
}

fn range(least: usize, most: usize) -> String {
    if least == most { least.to_string() } else { format!("{least} to {most}") }
}
