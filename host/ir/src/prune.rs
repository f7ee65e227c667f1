//! Drops the parts of a graph that nothing needs.

use crate::{Graph, Id, Table, ValueId};

impl Graph {
    /// Drops the nodes that no output depends on, and returns how many there were. Node ids change.
    pub fn remove_dead_nodes(&mut self) -> usize {
        let mut live = Table::<ValueId, bool>::default();
        self.outputs.iter().for_each(|&output| live[output] = true);
        let mut nodes = self.take_nodes(0);
        let before = nodes.len();
        nodes.reverse();
        nodes.retain(|node| {
            let needed = node.outputs.iter().any(|&output| live[output]);
            node.inputs.iter().for_each(|&input| live[input] |= needed);
            needed
        });
        for node in nodes.into_iter().rev() {
            self.push(node);
        }
        before - self.nodes.len()
    }

    /// Drops the values that nothing refers to, which frees unused constants. Value ids change.
    pub fn remove_unused_values(&mut self) {
        let mut used = Table::<ValueId, bool>::default();
        self.references().for_each(|value| used[*value] = true);
        let mut renamed = Table::filled(ValueId::new(0));
        for (index, value) in std::mem::take(&mut self.values).into_iter().enumerate() {
            if used[ValueId::new(index)] {
                renamed[ValueId::new(index)] = ValueId::new(self.values.len());
                self.values.push(value);
            }
        }
        self.references().for_each(|value| *value = renamed[*value]);
    }

    fn references(&mut self) -> impl Iterator<Item = &mut ValueId> {
        let nodes = self.nodes.iter_mut();
        let in_nodes = nodes.flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        self.inputs.iter_mut().chain(&mut self.outputs).chain(in_nodes)
    }
}
