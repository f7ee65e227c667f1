//! Outputs that a run leaves in its caller's tensors.

use std::cell::RefCell;

use tenon_ir::{Def, Graph, ResidentTensor, Table, Tensor, ValueId};
use tenon_plugin_api::abi::DLDevice;

use crate::{Error, Result};

/// A tensor that a run writes an output to. It may hold an input beforehand, as a language model's
/// cache does, and is then updated in place wherever the backend can do that.
#[derive(Clone, Debug)]
pub struct BoundOutput {
    /// The output's name.
    pub output: String,
    /// The name of the input that the tensor holds before the run.
    pub input: Option<String>,
    /// It must have the output's type and shape. One in main memory is copied first if it has a
    /// clone. One on a device is written where it lies, so read a clone of that with
    /// [`to_main_memory`](Tensor::to_main_memory).
    pub tensor: Tensor,
}

impl BoundOutput {
    /// For an output alone.
    pub fn new(output: impl Into<String>, tensor: Tensor) -> Self {
        Self { output: output.into(), input: None, tensor }
    }

    /// For state that each run reads as `input`, and leaves as `output`.
    pub fn state(input: impl Into<String>, output: impl Into<String>, tensor: Tensor) -> Self {
        Self { input: Some(input.into()), ..Self::new(output, tensor) }
    }

    fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        if self.tensor.bytes_mut().is_none() {
            self.tensor = Tensor::from_bytes(self.tensor.ty().clone(), self.tensor.bytes())?;
        }
        Ok(self.tensor.bytes_mut().expect("a copy is not shared"))
    }

    /// Its memory as a run's input.
    fn lend(&mut self) -> Result<Tensor> {
        if self.tensor.device_bytes().is_some() {
            return Ok(self.tensor.clone());
        }
        let bytes = self.bytes_mut()?;
        let (address, len) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
        let lent = Lent { _owner: self.tensor.clone(), address, len };
        Ok(Tensor::shared(self.tensor.ty().clone(), lent)?)
    }

    fn write(&mut self, result: &Tensor) -> Result<()> {
        match self.tensor.device_bytes() {
            Some(memory) => memory.write(result)?,
            None => self.bytes_mut()?.copy_from_slice(result.to_main_memory()?.bytes()),
        }
        Ok(())
    }
}

/// The memory of a tensor, which it keeps alive, as a run's input. Since that counts as lent, no plan
/// keeps it. Only a region that updates it writes to it, and nothing else reads it meanwhile.
struct Lent {
    _owner: Tensor,
    address: usize,
    len: usize,
}

impl AsRef<[u8]> for Lent {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: these are the owner's bytes, and no reference to them outlives a step of a run.
        unsafe {
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len)
        }
    }
}

/// The locations of the inputs that the first plan to read them may overwrite.
#[derive(Default)]
pub struct Updatable(RefCell<Vec<(DLDevice, usize)>>);

impl Updatable {
    pub(crate) fn add(&self, input: &Tensor) {
        self.0.borrow_mut().push(input.location());
    }

    /// Whether an input is one of them. It is so only once.
    pub(crate) fn claim(&self, input: &Tensor) -> bool {
        let mut locations = self.0.borrow_mut();
        let index = locations.iter().position(|&location| location == input.location());
        index.map(|index| locations.swap_remove(index)).is_some()
    }
}

/// Whether an input is read only by the node that makes the output at a position. `uses` counts each
/// value's readers.
pub(crate) fn may_update(
    graph: &Graph,
    uses: &Table<ValueId, usize>,
    input: &str,
    output: usize,
) -> bool {
    let node = graph.producer(graph.outputs[output]).map(|id| &graph[id]);
    let is_own = |&value: &ValueId| {
        uses[value] == 1 && *graph[value].name == *input && matches!(graph[value].def, Def::Input)
    };
    node.is_some_and(|node| node.bodies.is_empty() && node.inputs.iter().any(is_own))
}

/// One run's bound outputs.
pub(crate) struct Bound<'a> {
    graph: &'a Graph,
    outputs: &'a mut [BoundOutput],
    /// The position of each among the model's outputs.
    positions: Vec<usize>,
}

impl<'a> Bound<'a> {
    pub fn new(graph: &'a Graph, outputs: &'a mut [BoundOutput]) -> Result<Self> {
        let mut positions = Vec::new();
        for BoundOutput { output, .. } in &*outputs {
            match graph.output_names.iter().position(|name| **name == **output) {
                None => {
                    return Err(Error::Binding(format!("there is no output `{output}` to bind")));
                }
                Some(twice) if positions.contains(&twice) => {
                    return Err(Error::Binding(format!("output `{output}` is bound twice")));
                }
                Some(position) => positions.push(position),
            }
        }
        Ok(Self { graph, outputs, positions })
    }

    /// Fails if a bound tensor on a device overlaps another, or an input. One in main memory is copied.
    pub fn refuse_overlaps(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<()> {
        let span = |tensor: &Tensor| {
            let (device, start) = tensor.device_bytes()?.location();
            Some((device, start, start + tensor.ty().byte_size()))
        };
        let inputs = inputs.iter().map(|(name, tensor)| (name.as_ref(), tensor));
        let bound = self.outputs.iter().map(|it| (&*it.output, &it.tensor));
        for (index, (name, tensor)) in bound.clone().enumerate() {
            let Some((device, start, end)) = span(tensor) else { continue };
            let overlaps = |other: &(_, &Tensor)| {
                span(other.1).is_some_and(|it| it.0 == device && it.1.max(start) < it.2.min(end))
            };
            if let Some((other, _)) = bound.clone().take(index).chain(inputs.clone()).find(overlaps)
            {
                return Err(Error::Binding(format!(
                    "output `{name}` shares memory on {device} with `{other}`"
                )));
            }
        }
        Ok(())
    }

    /// The inputs that the tensors hold, and which of them may be overwritten: those that only the node
    /// which makes their output reads. `uses` counts each value's readers.
    pub fn lend(
        &mut self,
        uses: &Table<ValueId, usize>,
    ) -> Result<(Vec<(String, Tensor)>, Updatable)> {
        let (graph, mut inputs, mut updatable) = (self.graph, Vec::new(), Vec::new());
        for (bound, &position) in self.outputs.iter_mut().zip(&self.positions) {
            let Some(name) = bound.input.clone() else { continue };
            let lent = bound.lend()?;
            if lent.ty().byte_size() > 0
                && lent.location() == bound.tensor.location()
                && may_update(graph, uses, &name, position)
            {
                updatable.push(lent.location());
            }
            inputs.push((name, lent));
        }
        Ok((inputs, Updatable(updatable.into())))
    }

    /// Brings the bound ones among a run's results to their tensors, and gives the others. `inputs` has the
    /// location of each of the run's inputs.
    pub fn settle(
        self,
        results: Vec<(String, Tensor)>,
        inputs: &[(DLDevice, usize)],
    ) -> Result<Vec<(String, Tensor)>> {
        for (bound, &position) in self.outputs.iter().zip(&self.positions) {
            self.check(bound, position, &results[position].1)?;
        }
        // A result may be another one, or an input whose memory is about to change.
        let mut used = inputs.to_vec();
        let mut own = |result: Tensor| match result.device_bytes() {
            Some(_) if !used.contains(&result.location()) => {
                used.push(result.location());
                Ok(result.refreshed(None))
            }
            _ => result.detached(),
        };
        let (mut copies, mut others) = (Vec::new(), Vec::new());
        for (position, (name, result)) in results.into_iter().enumerate() {
            match self.positions.iter().position(|&own| own == position) {
                Some(index) if self.outputs[index].tensor.location() == result.location() => {}
                Some(index) => copies.push((index, own(result)?)),
                None => others.push((name, own(result)?)),
            }
        }
        copies.into_iter().try_for_each(|(index, result)| self.outputs[index].write(&result))?;
        self.outputs.iter_mut().for_each(|bound| bound.tensor = bound.tensor.refreshed(None));
        Ok(others)
    }

    fn check(&self, bound: &BoundOutput, position: usize, result: &Tensor) -> Result<()> {
        let (name, given, found) = (&bound.output, bound.tensor.ty(), result.ty());
        if given == found {
            return Ok(());
        }
        let node = self.graph.producer(self.graph.outputs[position]);
        let node = node.map_or(String::new(), |id| format!("{}: ", self.graph[id].origin));
        Err(Error::Binding(format!(
            "{node}output `{name}` is {found}, which does not fit the {given} that it is bound to"
        )))
    }
}
