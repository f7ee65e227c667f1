//! Lets kernels write their results straight into the Concat along the channels that follows.
//!
//! Before lowering starts, each operand of such a Concat gets a *seat* in a larger tensor. One that
//! only repeats operands which have neighbouring seats, as in a dense block, is then a mere view.

use rustc_hash::FxHashMap;
use tenon_plugin_api::ops::Concat;
use tenon_plugin_api::sdk::{Group, Node, Region, Value, ValueId};
use tenon_plugin_api::{DType, Layout};

use super::Builder;
use crate::simd::Half;
use crate::tensor::{Axes, Tensor};

/// Some channels of one of the large tensors.
#[derive(Clone, Copy, PartialEq)]
struct Seat {
    whole: usize,
    start: usize,
}

struct Whole {
    dtype: DType,
    shape: Axes<usize>,
    /// Is there once a kernel writes into it.
    tensor: Option<Tensor>,
}

#[derive(Default)]
pub struct Seating {
    wholes: Vec<Whole>,
    seats: FxHashMap<ValueId, Seat>,
    /// Where the result of each Concat lies.
    joins: FxHashMap<ValueId, Seat>,
}

impl Seating {
    pub fn of(region: Region) -> Self {
        let joins_channels = |node: &Node| {
            node.is::<Concat>()
                && node.output(0).rank() > 2
                && Half::of(node.output(0).dtype()).is_none()
                && node.decode::<Concat>().is_ok_and(|op| op.axis == 1)
        };
        let joins = Vec::from_iter(region.groups().flat_map(Group::nodes).filter(joins_channels));
        let mut seating = Self::default();
        joins.into_iter().rev().for_each(|node| seating.add(node));
        seating
    }

    fn add(&mut self, node: Node) {
        let result = node.output(0);
        let starts = node.inputs().scan(0, |start, operand| {
            Some((operand.id(), std::mem::replace(start, *start + operand.shape()[1])))
        });
        let starts = Vec::from_iter(starts);
        let within = |seat: Seat, start: usize| Seat { start: seat.start + start, ..seat };
        let has_all = |&first: &Seat| {
            starts.iter().all(|(id, start)| self.seats.get(id) == Some(&within(first, *start)))
        };
        let shared = self.seats.get(&starts[0].0).copied().filter(has_all);
        let seat = shared.or(self.seats.get(&result.id()).copied()).unwrap_or_else(|| {
            let (dtype, shape) = (result.dtype(), result.shape().into());
            self.wholes.push(Whole { dtype, shape, tensor: None });
            Seat { whole: self.wholes.len() - 1, start: 0 }
        });
        self.joins.insert(result.id(), seat);
        for (id, start) in starts {
            self.seats.entry(id).or_insert(within(seat, start));
        }
    }
}

impl Builder {
    /// Has the kernel that writes a value put it into its seat, if it has one and the kernel can.
    pub(super) fn take_seat(&mut self, value: Value, tensor: &Tensor) -> Option<Tensor> {
        let seat = *self.seating.seats.get(&value.id())?;
        // One that is plain as well, such as a single token, may well join others that are only plain.
        (!tensor.is_dense(&Layout::plain())).then_some(())?;
        let Whole { dtype, shape, tensor: whole } = &self.seating.wholes[seat.whole];
        let (dtype, shape) = (*dtype, shape.clone());
        let layout = Layout::channels_last(shape.len());
        let whole = whole.clone().unwrap_or_else(|| self.allocate(dtype, &shape, &layout));
        let place = whole.sliced(1, seat.start, tensor.shape[1]);
        self.redirect(tensor, &place).then_some(())?;
        self.seating.wholes[seat.whole].tensor = Some(whole);
        Some(place)
    }

    /// The result of a Concat if some kernel wrote into it. The other operands are copied there.
    pub(super) fn join_seated(&mut self, node: Node, operands: &[Tensor]) -> Option<Tensor> {
        let seat = *self.seating.joins.get(&node.output(0).id())?;
        let whole = self.seating.wholes[seat.whole].tensor.clone()?;
        let (mut parts, mut start) = (Vec::new(), seat.start);
        for (value, operand) in node.inputs().zip(operands) {
            let place = whole.sliced(1, start, operand.shape[1]);
            start += operand.shape[1];
            if *operand == place {
                continue;
            }
            // No kernel may read the buffer that it writes.
            let is_inside = operand.buffer == whole.buffer;
            let source =
                if is_inside { self.copy(operand, &operand.layout()) } else { operand.clone() };
            parts.push((source, place.clone()));
            self.alias(value, place);
        }
        self.fill(&parts, &whole);
        Some(whole.sliced(1, seat.start, start - seat.start))
    }
}
