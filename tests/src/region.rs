//! Small f32 regions in the ABI's own types, to talk to a backend with no host passes between.
#![allow(unsafe_code)]

use tenon_manager::{Executable, Result};
use tenon_plugin_api::abi::{self, Blob, DLDevice, DLTensor, KernelTime, RunArgs};
use tenon_plugin_api::memory::Buffer;
use tenon_plugin_api::{Attrs, DType, Layout, Operator};

/// Builds a region whose output is its last node's, with one group for each node.
#[derive(Default)]
pub struct RegionBuilder {
    /// The region so far.
    pub graph: abi::Graph,
}

impl RegionBuilder {
    /// Adds an input of the region.
    pub fn input(&mut self, shape: &[usize]) -> u32 {
        let id = self.value(shape, None);
        self.graph.inputs.push(id);
        id
    }

    /// Adds a constant.
    pub fn constant(&mut self, shape: &[usize], elements: &[f32]) -> u32 {
        let bytes: Vec<u8> = elements.iter().flat_map(|element| element.to_ne_bytes()).collect();
        let key = fastrand::u128(..).to_ne_bytes();
        self.value(shape, Some(abi::Constant { data: Blob::new(bytes), key }))
    }

    /// Adds a node with one output, of this shape.
    pub fn node<O: Operator>(&mut self, op: O, inputs: &[u32], shape: &[usize]) -> u32 {
        self.named_node(O::NAME, &op.to_attrs(), inputs, shape)
    }

    /// Like [`node`](Self::node), for an operator that the vocabulary need not have.
    pub fn named_node(&mut self, op: &str, attrs: &Attrs, inputs: &[u32], shape: &[usize]) -> u32 {
        let (output, index) = (self.value(shape, None), self.graph.nodes.len() as u32);
        self.graph.nodes.push(abi::Node {
            op: op.into(),
            attributes: attrs.iter().map(|(name, attr)| abi::Attribute::new(name, attr)).collect(),
            inputs: inputs.into(),
            outputs: vec![output].into(),
            origins: vec![format!("node{index}").into()].into(),
        });
        self.graph.groups.push(abi::Group { nodes: vec![index].into(), ..Default::default() });
        self.graph.outputs = vec![output].into();
        output
    }

    /// Runs `executable`, which must have been compiled from this region, on inputs in
    /// plain layouts. Returns the output, and the kernels' times if asked to `profile`.
    pub fn run(
        &self,
        executable: &Executable,
        inputs: &[&[f32]],
        profile: bool,
    ) -> Result<(Vec<f32>, Vec<KernelTime>)> {
        assert_eq!(inputs.len(), self.graph.inputs.len());
        let shape = |id: u32| &self.graph.values[id as usize].shape[..];
        let given = self.graph.inputs.iter().zip(inputs);
        let mut inputs: Vec<_> = given.map(|(&id, data)| Tensor::new(shape(id), data)).collect();
        let output = shape(self.graph.outputs[0]);
        let mut output = Tensor::new(output, &vec![f32::NAN; output.iter().product()]);
        let mut scratch = Buffer::zeroed(executable.scratch_bytes()).unwrap();

        let inputs: Vec<_> = inputs.iter_mut().map(Tensor::dlpack).collect();
        let outputs = [output.dlpack()];
        let args = RunArgs {
            context: &executable.create_context()?,
            inputs: inputs[..].into(),
            outputs: outputs[..].into(),
            scratch: scratch.as_mut_ptr(),
            stream: std::ptr::null_mut(),
        };
        // SAFETY: each tensor has its own memory, of the region's shape, and so has the scratch.
        let times = unsafe {
            if profile {
                executable.profile(&args)?
            } else {
                executable.run(&args).map(|()| vec![])?
            }
        };
        Ok((output.elements, times))
    }

    fn value(&mut self, shape: &[usize], constant: Option<abi::Constant>) -> u32 {
        let id = self.graph.values.len() as u32;
        self.graph.values.push(abi::Value {
            name: format!("v{id}").into(),
            dtype: DType::F32,
            shape: shape.into(),
            symbols: Default::default(),
            layout: Layout::plain(),
            constant: constant.into(),
        });
        id
    }
}

struct Tensor {
    elements: Vec<f32>,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

impl Tensor {
    fn new(shape: &[usize], elements: &[f32]) -> Self {
        assert_eq!(elements.len(), shape.iter().product::<usize>());
        let signed = |sizes: &[usize]| sizes.iter().map(|&size| size as i64).collect();
        let strides = signed(&Layout::plain().strides(shape));
        Self { elements: elements.into(), shape: signed(shape), strides }
    }

    fn dlpack(&mut self) -> DLTensor {
        DLTensor {
            data: self.elements.as_mut_ptr().cast(),
            device: DLDevice::CPU,
            ndim: self.shape.len() as i32,
            dtype: DType::F32.into(),
            shape: self.shape.as_ptr(),
            strides: self.strides.as_ptr(),
            byte_offset: 0,
        }
    }
}
