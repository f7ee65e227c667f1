//! A backend for tests, behind the real SDK and ABI. It takes whatever it is told to, computes
//! with the host's plain kernels, and holds the host to the ABI's promises.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon_ir::{Node, Origin, Tensor, TensorType};
use tenon_manager::Backend;
use tenon_ops::{elements, evaluate_node, permute};
use tenon_plugin_api::ops::{Cast, Reorder};
use tenon_plugin_api::sdk::{self, Compiled, Group, Layouts, Pattern, Region, Run, Value, ValueId};
use tenon_plugin_api::{DType, Layout, Operator, Result, ensure, error};

type Wish = dyn Fn(Group, Value) -> Layout + Send + Sync;
type Spoil = dyn Fn(&[Tensor], &mut [f64]) + Send + Sync;

/// The settings of a test backend.
#[derive(Clone, Default)]
pub struct Interpreter {
    ops: Vec<String>,
    patterns: Vec<Pattern>,
    dtypes: Option<Vec<DType>>,
    most_elements: Option<usize>,
    compiled: Arc<AtomicUsize>,
    wish: Option<Arc<Wish>>,
    uncompilable: Vec<String>,
    fault: Option<Fault>,
    accomplice: Option<String>,
}

/// What is done to the results of the model's node with this name.
#[derive(Clone)]
struct Fault {
    node: String,
    spoil: Arc<Spoil>,
}

impl Interpreter {
    /// A backend that takes these operators, in plain layouts.
    pub fn taking(ops: &[&str]) -> Self {
        Self { ops: ops.iter().map(|&op| op.into()).collect(), ..Self::default() }
    }

    /// Also takes every match of these patterns, whatever their operators.
    pub fn patterns(mut self, patterns: Vec<Pattern>) -> Self {
        self.patterns.extend(patterns);
        self
    }

    /// Declines all other element types.
    pub fn only(self, dtypes: &[DType]) -> Self {
        Self { dtypes: Some(dtypes.into()), ..self }
    }

    /// Declines an operand with more elements than this.
    pub fn up_to(self, elements: usize) -> Self {
        Self { most_elements: Some(elements), ..self }
    }

    /// Counts the regions that it compiles.
    pub fn counting(self, compiled: Arc<AtomicUsize>) -> Self {
        Self { compiled, ..self }
    }

    /// Wants each input and output of a group in the layout that `wish` gives. Asked about the
    /// layouts that it chose, `wish` must choose them again.
    pub fn layouts(self, wish: impl Fn(Group, Value) -> Layout + Send + Sync + 'static) -> Self {
        Self { wish: Some(Arc::new(wish)), ..self }
    }

    /// Wants every tensor with axis 1 innermost.
    pub fn channels_last(self) -> Self {
        self.layouts(|_, value| Layout::channels_last(value.rank()))
    }

    /// Accepts this operator, and then fails to compile any region that holds it.
    pub fn failing_to_compile(mut self, op: &str) -> Self {
        self.uncompilable.push(op.into());
        self
    }

    /// Adds 1 to every result of the model's node with this name.
    pub fn wrong_at(self, node: &str) -> Self {
        self.spoiling(node, |_, result| result.iter_mut().for_each(|element| *element += 1.))
    }

    /// Lets `spoil` change each result of the model's node with this name, given its operands.
    pub fn spoiling(
        self,
        node: &str,
        spoil: impl Fn(&[Tensor], &mut [f64]) + Send + Sync + 'static,
    ) -> Self {
        Self { fault: Some(Fault { node: node.into(), spoil: Arc::new(spoil) }), ..self }
    }

    /// Is wrong only in a region that also holds the node with this name, as a fused kernel is.
    pub fn only_beside(self, node: &str) -> Self {
        Self { accomplice: Some(node.into()), ..self }
    }

    /// The backend, under this name.
    pub fn named(self, name: &str) -> Backend {
        Backend::in_process(name, self)
    }

    fn wishes<'a>(&self, group: Group<'a>) -> impl Iterator<Item = (Value<'a>, Layout)> {
        let wish = move |value| self.wish.as_ref().map_or(Layout::plain(), |it| it(group, value));
        group.inputs().chain(group.root().outputs()).map(move |value| (value, wish(value)))
    }

    /// Fails unless this backend accepted the group, and has the layouts that it asked for. When
    /// `infer-layout` is disabled, all of a region is plain instead.
    fn require_promises(&self, group: Group, all_plain: bool) -> Result<()> {
        if group.root().is::<Reorder>() {
            ensure!(self.wish.is_some(), "a backend that asks for no layout was given a Reorder");
            return Ok(());
        }
        sdk::Backend::check(self, group)?;
        for (value, wish) in self.wishes(group) {
            let (name, given) = (value.name(), value.layout());
            ensure!(all_plain || *given == wish, "`{name}` has {given:?} instead of {wish:?}");
        }
        Ok(())
    }
}

impl sdk::Backend for Interpreter {
    fn patterns(&self) -> Vec<Pattern> {
        self.patterns.clone()
    }

    fn check(&self, group: Group) -> Result<()> {
        let op = group.root().op();
        let is_known = group.pattern().is_some() || self.ops.iter().any(|known| known == op);
        ensure!(is_known, "{op} is not supported");
        let most = self.most_elements.unwrap_or(usize::MAX);
        ensure!(group.inputs().all(|input| input.elements() <= most), "an operand is too large");
        self.dtypes.as_ref().map_or(Ok(()), |dtypes| group.require_dtypes(dtypes))
    }

    fn infer_layout(&self, group: Group) -> Result<Layouts> {
        let wishes = self.wishes(group);
        Ok(wishes.fold(Layouts::plain(), |layouts, (value, wish)| layouts.with(value, wish)))
    }

    fn compile(&self, region: Region) -> Result<Compiled> {
        self.compiled.fetch_add(1, Ordering::Relaxed);
        let all_plain = region.values().all(|value| value.layout().is_plain());
        region.groups().try_for_each(|group| self.require_promises(group, all_plain))?;
        let holds = |wanted: &str| {
            let mut nodes = region.groups().flat_map(Group::nodes);
            nodes.any(|node| !node.is::<Reorder>() && node.origins().any(|name| name == wanted))
        };
        let fault = self.fault.as_ref().filter(|_| self.accomplice.as_deref().is_none_or(holds));
        let mut steps = Vec::new();
        for node in region.groups().flat_map(Group::nodes) {
            let op = node.op();
            ensure!(!self.uncompilable.iter().any(|it| it == op), "{op} does not compile");
            let is_here = |fault: &&Fault| {
                !node.is::<Reorder>() && node.origins().any(|name| name == fault.node)
            };
            let origin = Origin::new(op, node.origins().next().unwrap_or_default());
            steps.push(Step {
                node: Node { attrs: node.attrs()?, origin, ..Node::new(op, [], []) },
                inputs: node.inputs().map(Value::id).collect(),
                outputs: node.outputs().map(Value::id).collect(),
                spoil: fault.filter(is_here).map(|fault| fault.spoil.clone()),
            });
        }
        let constant = |value: Value| value.data().ok().map(|data| Port::of(value).read(data));
        Ok(Compiled::new(Program {
            constants: region.values().map(|it| constant(it).transpose()).collect::<Result<_>>()?,
            inputs: region.inputs().map(Port::of).collect(),
            outputs: region.outputs().map(Port::of).collect(),
            steps,
        }))
    }
}

/// A compiled region. Inside it every tensor is row-major.
struct Program {
    /// One entry for each value.
    constants: Vec<Option<Tensor>>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    steps: Vec<Step>,
}

struct Step {
    node: Node,
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
    spoil: Option<Arc<Spoil>>,
}

/// A value whose bytes cross the boundary, in its layout.
struct Port {
    id: ValueId,
    ty: TensorType,
    layout: Layout,
}

impl Port {
    fn of(value: Value) -> Self {
        let ty = TensorType::new(value.dtype(), value.shape());
        Self { id: value.id(), ty, layout: value.layout().clone() }
    }

    fn read(&self, bytes: &[u8]) -> Result<Tensor> {
        let stored = self.ty.with_shape(self.layout.permute(&self.ty.shape));
        let axes: Vec<_> = (0..self.ty.rank()).map(|axis| self.layout.position(axis)).collect();
        permute(&Tensor::from_bytes(stored, bytes)?, &axes)
    }

    fn write(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(permute(tensor, &self.layout.order(self.ty.rank()))?.bytes());
        Ok(())
    }
}

impl sdk::Executable for Program {
    type Context = ();

    fn context(&self) -> Result<()> {
        Ok(())
    }

    fn run(&self, (): &mut (), run: Run) -> Result<()> {
        let mut values = self.constants.clone();
        let get = |values: &[Option<Tensor>], id: ValueId| {
            values[id].clone().ok_or_else(|| error!("value {id} is read before it is written"))
        };
        for (port, input) in self.inputs.iter().zip(run.inputs) {
            values[port.id] = Some(port.read(input.bytes()?)?);
        }
        for step in &self.steps {
            let operands = step.inputs.iter().map(|&id| get(&values, id));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let results = evaluate_node(&step.node, &operands)?;
            for (&id, result) in step.outputs.iter().zip(results) {
                values[id] = Some(match &step.spoil {
                    Some(spoil) => spoiled(&result, &operands, &**spoil)?,
                    None => result,
                });
            }
        }
        for (port, mut output) in self.outputs.iter().zip(run.outputs) {
            port.write(&get(&values, port.id)?, output.bytes_mut()?)?;
        }
        Ok(())
    }
}

fn spoiled(result: &Tensor, operands: &[Tensor], spoil: &Spoil) -> Result<Tensor> {
    let mut numbers = elements::<f64>(result);
    spoil(operands, &mut numbers);
    let attrs = Cast { to: result.dtype() }.to_attrs();
    let cast = Node { attrs, ..Node::new(Cast::NAME, [], []) };
    Ok(evaluate_node(&cast, &[Tensor::new(result.shape(), &numbers)?])?.remove(0))
}
