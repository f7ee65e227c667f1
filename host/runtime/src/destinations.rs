//! Outputs that are computed straight into memory which the caller allocates during the run.

use std::cell::RefCell;

use tenon_ir::{Graph, Table, Tensor, TensorType, ValueId};
use tenon_ops::Item;

use crate::Result;
use crate::bound::{Updatable, may_update};
use crate::schedule::{Place, Schedule};

/// Gives a tensor of this type, which may be written, for the model's output at this position.
pub type Allocate<'a> = &'a dyn Fn(usize, &TensorType) -> Result<Tensor>;

/// Finds the caller's memory for the results of one run's stages.
pub struct Destinations<'a> {
    model: &'a Graph,
    uses: &'a Table<ValueId, usize>,
    inputs: &'a [(&'a str, Tensor)],
    allocate: Allocate<'a>,
    /// The outputs of the stage that runs next which are the model's too.
    announced: RefCell<Vec<Output>>,
    updatable: Updatable,
}

/// The positions of one output.
struct Output {
    in_stage: usize,
    in_model: usize,
}

impl<'a> Destinations<'a> {
    pub(crate) fn new(
        model: &'a Graph,
        uses: &'a Table<ValueId, usize>,
        inputs: &'a [(&'a str, Tensor)],
        allocate: Allocate<'a>,
    ) -> Self {
        let (announced, updatable) = Default::default();
        Self { model, uses, inputs, allocate, announced, updatable }
    }

    /// Notes what the next stage writes. `graph` is the model or one of its bodies.
    pub(crate) fn announce(&self, graph: &Graph, writes: &[(ValueId, Item<usize>)]) {
        let output = |(value, item): &(ValueId, Item<usize>)| {
            let &Item::Tensor(in_stage) = item else { return None };
            Some(Output { in_stage, in_model: graph.outputs.iter().position(|it| it == value)? })
        };
        let writes = if std::ptr::eq(graph, self.model) { writes } else { &[] };
        self.announced.replace(writes.iter().filter_map(output).collect());
    }

    /// The inputs whose memory has turned out to be that of the output which is made from them.
    pub(crate) fn updatable(&self) -> &Updatable {
        &self.updatable
    }

    /// The memory for each of the announced stage's results, if the caller has any.
    pub(crate) fn for_results(&self, schedule: &Schedule) -> Result<Vec<Option<Tensor>>> {
        let mut tensors = vec![None; schedule.results.len()];
        for Output { in_stage, in_model } in self.announced.take() {
            let operand = &schedule.outputs[in_stage];
            if let Place::Result(result) = schedule.blocks[operand.block]
                && schedule.homes[operand.block].is_none()
                && tensors[result].is_none()
            {
                tensors[result] = self.usable((self.allocate)(in_model, &operand.ty)?, in_model);
            }
        }
        Ok(tensors)
    }

    /// The tensor, unless backends may not write to it like to any other result.
    fn usable(&self, mut tensor: Tensor, output: usize) -> Option<Tensor> {
        let span = tensor.bytes_mut()?.as_ptr_range();
        if !span.start.addr().is_multiple_of(tensor.dtype().size()) {
            return None;
        }
        let mut overlapping = self.inputs.iter().filter(|(_, input)| {
            let other = input.bytes().as_ptr_range();
            span.start.max(other.start) < span.end.min(other.end)
        });
        let Some((name, input)) = overlapping.next() else { return Some(tensor) };
        if overlapping.next().is_none()
            && input.bytes().as_ptr_range() == span
            && may_update(self.model, self.uses, name, output)
        {
            self.updatable.add(input);
        }
        None
    }
}
