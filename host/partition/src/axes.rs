//! Labels the axes of values, so that reports can say `NHWC` for `[0, 2, 3, 1]`.

use tenon_ir::{Graph, Layout, Node, Size, Table, ValueId};
use tenon_ops::Kind;
use tenon_plugin_api::ops::{Gemm, Reshape, Transpose};

/// One letter for each axis in the model's order, for the values whose axes have a known meaning.
pub(crate) struct Axes(Table<ValueId, Option<Vec<char>>>);

impl Axes {
    /// Starts from the operators that give axes a meaning, and follows the operators that keep
    /// it: forwards, then backwards.
    pub fn label(graph: &Graph) -> Self {
        let mut axes = Self(Table::default());
        graph.nodes().iter().for_each(|node| axes.seed(graph, node));
        for node in graph.nodes().iter().chain(graph.nodes().iter().rev()) {
            axes.spread(graph, node);
        }
        axes
    }

    /// A value's axes from outermost to innermost in a layout: `NHWC`, or else `plain` or `[1, 0]`.
    pub fn describe(&self, value: ValueId, layout: &Layout) -> String {
        match &self.0[value] {
            Some(letters) => layout.permute(letters).into_iter().collect(),
            None if layout.is_plain() => "plain".into(),
            None => format!("{:?}", layout.order(0)),
        }
    }

    fn seed(&mut self, graph: &Graph, node: &Node) {
        let (operands, result): (&[&str], _) = match (&*node.op, node.as_op::<Gemm>()) {
            ("Conv", _) => (&["NC", "OI", "O"], "NC"),
            ("ConvTranspose", _) => (&["NC", "IO", "O"], "NC"),
            ("MaxPool" | "AveragePool" | "BatchNormalization" | "GroupNormalization", _) => {
                (&["NC"], "NC")
            }
            (_, Some(op)) => (
                &[if op.trans_a { "CN" } else { "NC" }, if op.trans_b { "OI" } else { "IO" }],
                "NC",
            ),
            _ => return,
        };
        let values = node.inputs.iter().zip(operands).chain(node.outputs.iter().zip([&result]));
        for (&value, leading) in values {
            let spatial = graph.hint(value).rank().checked_sub(leading.len());
            if let Some(&spatial) = spatial.and_then(|count| ["", "W", "HW", "DHW"].get(count)) {
                self.0[value].get_or_insert(leading.chars().chain(spatial.chars()).collect());
            }
        }
    }

    fn spread(&mut self, graph: &Graph, node: &Node) {
        let (Some(&x), Some(&y)) = (node.inputs.first(), node.outputs.first()) else { return };
        if let Some(Transpose { perm }) = node.as_op() {
            let layout = Layout::new(&perm);
            match (&self.0[x], &self.0[y]) {
                (Some(letters), None) => self.0[y] = Some(layout.permute(letters)),
                (None, Some(letters)) => {
                    self.0[x] =
                        Some((0..perm.len()).map(|i| letters[layout.position(i)]).collect());
                }
                _ => {}
            }
            return;
        }
        let rank = graph.hint(y).rank();
        let peers =
            || node.inputs.iter().chain(&node.outputs).filter(|&&v| graph.hint(v).rank() == rank);
        if let Some(letters) = peers().find_map(|&value| self.0[value].clone())
            && keeps_axes(node)
        {
            peers().for_each(|&value| _ = self.0[value].get_or_insert_with(|| letters.clone()));
        }
    }
}

fn keeps_axes(node: &Node) -> bool {
    let kind = tenon_ops::decode(&node.op, &node.all_attrs(Size::hint))
        .map_or(Kind::Opaque, |op| op.kind());
    kind <= Kind::Reduction && !node.is::<Reshape>()
}
