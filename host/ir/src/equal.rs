//! Structural equality.

use crate::{Def, Graph, Node, NodeId, Table, ValueId};

/// Whether two graphs compute the same outputs by the same nodes, shared in the same way.
///
/// Names, the order of independent nodes, dead nodes and the sharing of constants do not count.
pub fn structurally_equal(a: &Graph, b: &Graph) -> bool {
    let outline = |graph: &Graph| (graph.opset, graph.inputs.len(), graph.outputs.len());
    let mut pairing = Pairing { a, b, values: Table::default(), taken: Table::default() };
    outline(a) == outline(b) && pairing.run()
}

/// A one-to-one pairing of the nodes of `a` with those of `b`, grown backwards from the outputs.
struct Pairing<'a> {
    a: &'a Graph,
    b: &'a Graph,
    values: Table<ValueId, Option<ValueId>>,
    taken: Table<NodeId, bool>,
}

impl Pairing<'_> {
    fn run(&mut self) -> bool {
        let (a, b) = (self.a, self.b);
        let mut pending: Vec<_> = pairs(&a.outputs, &b.outputs).collect();
        if !self.pair(&a.inputs, &b.inputs) {
            return false;
        }
        while let Some((x, y)) = pending.pop() {
            let equal = match (self.values[x], &a[x].def, &b[y].def) {
                (Some(partner), ..) => partner == y,
                (_, Def::Absent, Def::Absent) => true,
                (_, Def::Constant(p), Def::Constant(q)) => p == q && a[x].layout == b[y].layout,
                (_, &Def::Output(m, i), &Def::Output(n, j)) => {
                    pending.extend(pairs(&a[m].inputs, &b[n].inputs));
                    i == j
                        && !std::mem::replace(&mut self.taken[n], true)
                        && same_operation(&a[m], &b[n])
                        && self.pair(&a[m].outputs, &b[n].outputs)
                }
                _ => false,
            };
            if !equal {
                return false;
            }
        }
        true
    }

    /// Pairs two lists of values, and says whether their types and layouts agree.
    fn pair(&mut self, xs: &[ValueId], ys: &[ValueId]) -> bool {
        pairs(xs, ys).all(|(x, y)| {
            self.values[x] = Some(y);
            (&self.a[x].ty, &self.a[x].layout) == (&self.b[y].ty, &self.b[y].layout)
        })
    }
}

fn pairs(xs: &[ValueId], ys: &[ValueId]) -> impl Iterator<Item = (ValueId, ValueId)> {
    xs.iter().copied().zip(ys.iter().copied())
}

fn same_operation(m: &Node, n: &Node) -> bool {
    let arity = |node: &Node| (node.inputs.len(), node.outputs.len(), node.bodies.len());
    (&m.op, &m.attrs, &m.free_attrs, arity(m)) == (&n.op, &n.attrs, &n.free_attrs, arity(n))
        && m.bodies.iter().zip(&n.bodies).all(|(p, q)| {
            (&p.name, p.captures) == (&q.name, q.captures) && structurally_equal(&p.graph, &q.graph)
        })
}
