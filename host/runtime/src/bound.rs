//! Outputs that a run leaves in its caller's tensors.

use std::cell::RefCell;

use tenon_ir::{Def, Graph, Table, Tensor, ValueId};

use crate::{Error, Result};

/// A tensor that a run writes an output to. It may hold an input beforehand, as a language model's
/// cache does, and is then updated in place wherever the backend can do that.
#[derive(Clone, Debug)]
pub struct BoundOutput {
    /// The output's name.
    pub output: String,
    /// The name of the input that the tensor holds before the run.
    pub input: Option<String>,
    /// It must have the output's type and shape. If it has a clone, it is copied first.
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

/// The addresses of the inputs that the first plan to read them may overwrite.
#[derive(Default)]
pub struct Updatable(RefCell<Vec<usize>>);

impl Updatable {
    /// An input's memory for writing, if it is one of them. It is so only once.
    pub(crate) fn claim(&self, input: &Tensor) -> Option<*mut u8> {
        let mut addresses = self.0.borrow_mut();
        let index =
            addresses.iter().position(|&address| address == input.bytes().as_ptr().addr())?;
        Some(std::ptr::with_exposed_provenance_mut(addresses.swap_remove(index)))
    }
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

    /// The inputs that the tensors hold, and which of them may be overwritten: those that only the node
    /// which makes their output reads. `uses` counts each value's readers.
    pub fn lend(
        &mut self,
        uses: &Table<ValueId, usize>,
    ) -> Result<(Vec<(String, Tensor)>, Updatable)> {
        let (graph, mut inputs, mut updatable) = (self.graph, Vec::new(), Vec::new());
        for (bound, &position) in self.outputs.iter_mut().zip(&self.positions) {
            let Some(name) = bound.input.clone() else { continue };
            let bytes = bound.bytes_mut()?;
            let (address, len) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
            let node = graph.producer(graph.outputs[position]).map(|id| &graph[id]);
            let is_own = |&input: &ValueId| {
                uses[input] == 1
                    && *graph[input].name == *name
                    && matches!(graph[input].def, Def::Input)
            };
            if len > 0
                && node.is_some_and(|node| node.bodies.is_empty() && node.inputs.iter().any(is_own))
            {
                updatable.push(address);
            }
            let lent = Lent { _owner: bound.tensor.clone(), address, len };
            inputs.push((name, Tensor::shared(bound.tensor.ty().clone(), lent)?));
        }
        Ok((inputs, Updatable(updatable.into())))
    }

    /// Brings the bound ones among a run's results to their tensors, and gives the others.
    pub fn settle(self, results: Vec<(String, Tensor)>) -> Result<Vec<(String, Tensor)>> {
        for (bound, &position) in self.outputs.iter().zip(&self.positions) {
            self.check(bound, position, &results[position].1)?;
        }
        let address = |tensor: &Tensor| tensor.bytes().as_ptr();
        let (mut copies, mut others) = (Vec::new(), Vec::new());
        for (position, (name, result)) in results.into_iter().enumerate() {
            match self.positions.iter().position(|&own| own == position) {
                Some(index) if address(&self.outputs[index].tensor) == address(&result) => {}
                // A result may be an input whose memory is about to change.
                Some(index) => copies.push((index, result.detached()?)),
                None => others.push((name, result.detached()?)),
            }
        }
        for (index, result) in copies {
            self.outputs[index].bytes_mut()?.copy_from_slice(result.bytes());
        }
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
