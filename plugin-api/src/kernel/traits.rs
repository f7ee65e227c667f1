//! The trait that a custom operator implements in Rust, and the tensors that it sees.

use std::ops::Deref;

use super::{Threads, raw};
use crate::{Attrs, DType, Element, Layout, Result, ensure};

/// A custom operator with its attributes.
///
/// The caller has checked the attributes, the number of tensors and their element types against
/// the manifest. A panic in any method becomes an error.
pub trait Kernel: Sized {
    /// A kernel for CUDA devices, such as a function that `nvcc` compiled.
    const CUDA: Option<raw::Function> = None;

    /// Reads the attributes. Every one that the manifest declares is there.
    fn new(attrs: &Attrs) -> Result<Self>;

    /// Checks the inputs, and sets each output's type and shape. They start as the first input's.
    /// The other methods see only what this one accepts.
    fn infer_outputs(&self, _inputs: &[Spec], _outputs: &mut [Spec]) -> Result<()> {
        Ok(())
    }

    /// Takes the place of [`infer_outputs`](Self::infer_outputs) in an operator whose shapes depend
    /// on contents. The inputs that the manifest says decide a shape can be read.
    fn infer_from_contents(&self, inputs: &[Input], outputs: &mut [Spec]) -> Result<()> {
        self.infer_outputs(&Vec::from_iter(inputs.iter().map(|input| input.spec.clone())), outputs)
    }

    /// Writes every element of every output. It is not called if they are all empty.
    fn compute(&self, call: Call) -> Result<()>;

    /// How much memory [`compute`](Self::compute) needs as [`Call::scratch`].
    fn scratch_bytes(&self, _inputs: &[Spec], _outputs: &[Spec]) -> Result<usize> {
        Ok(0)
    }

    /// Changes layouts to those that the kernel wants. Inputs start as their producers give them,
    /// and outputs as row-major. A kernel must also work when everything is row-major.
    fn infer_layouts(&self, inputs: &mut [Spec], _outputs: &mut [Spec]) -> Result<()> {
        inputs.iter_mut().for_each(|input| input.layout = Layout::plain());
        Ok(())
    }
}

/// A kernel that does some of its work once. Export it with `prepared` as the last argument of
/// [`export_operator!`](crate::export_operator).
pub trait Prepare: Kernel + Send + Sync {
    /// Follows [`new`](Kernel::new), with the inputs that the manifest marks `prepared`. The others
    /// are absent. If those inputs are constants, this kernel then does every run. With no such
    /// input, it does the other methods' work too.
    fn prepare(&mut self, attrs: &Attrs, inputs: &[Input]) -> Result<()>;
}

/// A tensor without its contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis, in the model's order whatever the layout.
    pub shape: Vec<usize>,
    /// The order of the axes in memory.
    pub layout: Layout,
}

impl Spec {
    /// An optional tensor that the node leaves out. It has no elements.
    pub fn absent() -> Self {
        Self { dtype: DType::ABSENT, shape: vec![0], layout: Layout::plain() }
    }

    /// Whether the node leaves it out.
    pub fn is_absent(&self) -> bool {
        self.dtype == DType::ABSENT
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size in bytes.
    pub fn byte_size(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> Vec<usize> {
        self.layout.strides(&self.shape)
    }

    fn require<T: Element>(&self) -> Result<()> {
        let fits = self.is_absent() || self.dtype.is_stored_as::<T>();
        ensure!(fits, "a tensor holds {}, not {}", self.dtype, T::DTYPE);
        Ok(())
    }
}

/// What [`Kernel::compute`] works on.
pub struct Call<'a, 'b> {
    /// The inputs, in the manifest's order. An optional one keeps its place when it is absent, and a
    /// variadic one takes all the last places.
    pub inputs: &'a [Input<'a>],
    /// The outputs, whose contents are arbitrary until written.
    pub outputs: &'a mut [Output<'b>],
    /// The memory that the kernel asked for, aligned to 64 bytes, with any contents.
    pub scratch: &'a mut [u8],
    /// The host's threads.
    pub threads: Threads<'a>,
}

/// A tensor that a kernel reads. It dereferences to its [`Spec`].
pub struct Input<'a> {
    /// Its type, shape and layout.
    pub spec: &'a Spec,
    /// The elements in memory order, aligned for their type.
    pub bytes: &'a [u8],
}

/// A tensor that a kernel writes. It dereferences to its [`Spec`].
pub struct Output<'a> {
    /// Its type, shape and layout.
    pub spec: &'a Spec,
    /// The elements in memory order, aligned for their type.
    pub bytes: &'a mut [u8],
}

impl<'a> Input<'a> {
    /// The elements, in memory order. An absent tensor has none.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        self.require::<T>()?;
        ensure!(self.bytes.len() == self.byte_size(), "an input's contents are not known yet");
        Ok(if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) })
    }
}

impl Output<'_> {
    /// The elements, in memory order.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.require::<T>()?;
        Ok(if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) })
    }
}

impl Deref for Input<'_> {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        self.spec
    }
}

impl Deref for Output<'_> {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        self.spec
    }
}
