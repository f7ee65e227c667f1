//! Records the calls that define a network, and the first thing that TensorRT would refuse.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;

use tenon_plugin_api::sdk::ValueId;
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, Error, Result, error};

use super::sizes::SizeTensors;
use crate::network::{Argument, Call, Network, Tensor};
use crate::nvinfer::DataType;
use crate::options::Precision;

/// `Dims::MAX_DIMS`.
pub const MAX_RANK: usize = 8;
/// Most of TensorRT's kernels count in 32 bits.
pub const MAX_SIZE: usize = i32::MAX as usize;
/// The most of a node's name that its layers carry.
const MAX_NODE_CHARS: usize = 200;

/// A value, read as this type and shape.
type View = (ValueId, DType, Vec<Size>);

/// A network under construction.
///
/// Its methods take `&self` and cannot fail, so that a rule is written as one nested expression.
/// [`finish`](Self::finish) reports the first refusal.
pub struct Builder {
    pub precision: Precision,
    /// The tensor that holds each value, perhaps in another type than the value's.
    pub held: RefCell<HashMap<ValueId, Tensor>>,
    /// The types and shapes that values have been given since.
    pub views: RefCell<HashMap<View, Tensor>>,
    /// The scale that each i8 tensor was quantised with.
    pub scales: RefCell<HashMap<Tensor, f32>>,
    pub size_tensors: RefCell<SizeTensors>,
    network: RefCell<Network>,
    tensors: Cell<usize>,
    refusal: OnceCell<Error>,
}

/// Converts each item to an [`Argument`].
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => {
        vec![$($crate::network::Argument::from($argument)),*]
    };
}
pub(super) use arguments;

impl Builder {
    pub fn new(precision: Precision) -> Self {
        Self {
            precision,
            held: RefCell::default(),
            views: RefCell::default(),
            scales: RefCell::default(),
            size_tensors: RefCell::default(),
            network: RefCell::default(),
            tensors: Cell::new(0),
            refusal: OnceCell::new(),
        }
    }

    pub fn finish(self) -> Result<Network> {
        self.refusal.into_inner().map_or(Ok(self.network.into_inner()), Err)
    }

    /// Names the model's node that the next layers stand for.
    pub fn node(&self, name: &str) {
        let name: String = name.chars().filter(|&c| c != '\0').take(MAX_NODE_CHARS).collect();
        self.call("node", arguments![&*name], []);
    }

    /// Gives a tensor the model's name for it, unless it has one.
    pub fn name(&self, tensor: Tensor, name: &str) {
        self.network.borrow_mut().names.entry(tensor).or_insert_with(|| name.into());
    }

    /// Records a call whose results have these types and ranks.
    pub fn call<const N: usize>(
        &self,
        function: &'static str,
        arguments: Vec<Argument>,
        results: [(DType, usize); N],
    ) -> [Tensor; N] {
        arguments.iter().for_each(|argument| self.check_limits(argument));
        let results = results.map(|(dtype, rank)| Tensor {
            index: self.tensors.replace(self.tensors.get() + 1),
            dtype,
            rank,
        });
        self.network.borrow_mut().calls.push(Call { function, arguments, results: results.into() });
        results
    }

    /// Records a call with one result, of the type and rank of `like`.
    pub fn layer(&self, function: &'static str, arguments: Vec<Argument>, like: Tensor) -> Tensor {
        self.call(function, arguments, [(like.dtype, like.rank)])[0]
    }

    /// Refuses the network unless `x` has one of the types that this layer takes.
    pub fn require(&self, layer: impl std::fmt::Debug, x: Tensor, allowed: &[DType]) {
        if !allowed.contains(&x.dtype) {
            self.refuse(error!("TensorRT's {layer:?} takes {allowed:?}, not {}", x.dtype));
        }
    }

    pub fn data_type(&self, dtype: DType) -> Argument {
        DataType::of(dtype).map(Argument::from).unwrap_or_else(|| {
            self.refuse(error!("TensorRT has no type {dtype}"));
            Argument::Absent
        })
    }

    pub fn refuse(&self, reason: Error) {
        self.refusal.get_or_init(|| reason);
    }

    fn check_limits(&self, argument: &Argument) {
        match argument {
            Argument::Fields(fields) => fields.iter().for_each(|field| self.check_limits(field)),
            Argument::Shape(sizes) if sizes.len() > MAX_RANK => {
                self.refuse(error!("{sizes:?} has more than TensorRT's {MAX_RANK} axes"));
            }
            Argument::Shape(sizes) if sizes.iter().any(|&size| i32::try_from(size).is_err()) => {
                self.refuse(error!("{sizes:?} does not fit in 32 bits"));
            }
            _ => {}
        }
    }
}
