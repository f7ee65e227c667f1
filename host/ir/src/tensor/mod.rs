//! Tensors that share their bytes: a model's constants, and a run's inputs and outputs.

mod forms;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tenon_plugin_api::abi::{Blob, DLDevice, Key};
use tenon_plugin_api::memory::Buffer;
use tenon_plugin_api::{DType, Element, Result, ensure};

pub use self::forms::{PackedTensor, ResidentTensor};
use crate::narrow::Narrow;
use crate::pool::Loan;
use crate::resident::Resident;
use crate::{TensorPool, TensorType};

/// Tensors up to this many bytes are keyed by their contents, and larger ones by their history.
const SMALL: usize = 1024;

/// A dense row-major tensor. Cloning copies no elements.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    storage: Arc<Storage>,
    history: Key,
}

enum Storage {
    Owned(Buffer),
    Pooled(Loan<Buffer>),
    Shared(Box<dyn AsRef<[u8]> + Send + Sync>),
    Writable(Box<dyn Writable>),
    Narrow(Box<Narrow<Tensor>>),
    Resident(Box<Resident>),
}

trait Writable: AsRef<[u8]> + AsMut<[u8]> + Send + Sync {}

impl<T: AsRef<[u8]> + AsMut<[u8]> + Send + Sync> Writable for T {}

impl Tensor {
    /// A tensor of zeros, unless it is too large to allocate.
    pub fn zeros(ty: TensorType) -> Result<Self> {
        ty.check_limits()?;
        let buffer = Buffer::zeroed(ty.byte_size()).map_err(|error| error.context(&ty))?;
        Ok(Self { ty, storage: Arc::new(Storage::Owned(buffer)), history: unique_key() })
    }

    /// A tensor whose elements are yet to be written, and whose memory goes back to `pool`.
    pub fn pooled(ty: TensorType, pool: &TensorPool) -> Result<Self> {
        ty.check_limits()?;
        let loan = pool.lend(ty.byte_size()).map_err(|error| error.context(&ty))?;
        Ok(Self { ty, storage: Arc::new(Storage::Pooled(loan)), history: unique_key() })
    }

    /// A copy of `elements` under `shape`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, elements: &[T]) -> Result<Self> {
        Self::from_bytes(TensorType::new(T::DTYPE, shape), bytemuck::cast_slice(elements))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(element: T) -> Self {
        Self::new([], &[element]).expect("one element fits")
    }

    /// A copy of little-endian `bytes`.
    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self> {
        check_size(&ty, bytes)?;
        let mut tensor = Self::zeros(ty)?;
        let boolean = tensor.dtype() == DType::BOOL;
        let copy = tensor.bytes_mut().expect("a new tensor is not shared");
        copy.copy_from_slice(bytes);
        if boolean {
            copy.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// A view of bytes that `owner` holds, such as part of a mapped file. They may be unaligned.
    pub fn shared(ty: TensorType, owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        if ty.dtype == DType::BOOL {
            // Kernels rely on 0 and 1, which a file does not promise.
            return Self::from_bytes(ty, owner.as_ref());
        }
        check_size(&ty, owner.as_ref())?;
        Ok(Self { ty, storage: Arc::new(Storage::Shared(Box::new(owner))), history: unique_key() })
    }

    /// Like [`shared`](Self::shared), for memory that a run may write an output to.
    pub fn writable(
        ty: TensorType,
        mut owner: impl AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        check_size(&ty, owner.as_ref())?;
        if ty.dtype == DType::BOOL {
            owner.as_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(Self {
            ty,
            storage: Arc::new(Storage::Writable(Box::new(owner))),
            history: unique_key(),
        })
    }

    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The memory that its elements are in, and their address there.
    pub fn location(&self) -> (DLDevice, usize) {
        let in_main_memory = || (DLDevice::CPU, self.bytes().as_ptr().expose_provenance());
        self.device_bytes().map_or_else(in_main_memory, |memory| memory.location())
    }

    /// This tensor if it is in main memory, or else a copy there.
    pub fn to_main_memory(&self) -> Result<Self> {
        let Storage::Resident(resident) = &*self.storage else { return Ok(self.clone()) };
        Ok(Self { ty: self.ty.clone(), ..resident.fetch()? })
    }

    /// The elements' bytes. Those of a tensor on a device are fetched once, with a panic if that fails,
    /// where [`to_main_memory`](Self::to_main_memory) gives an error.
    pub fn bytes(&self) -> &[u8] {
        Storage::as_ref(&self.storage)
    }

    /// The elements' bytes for writing, if nothing else refers to them.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let bytes = match Arc::get_mut(&mut self.storage)? {
            Storage::Owned(buffer) => buffer,
            Storage::Pooled(loan) => loan.bytes_mut(),
            Storage::Writable(owner) => (**owner).as_mut(),
            Storage::Shared(_) | Storage::Narrow(_) | Storage::Resident(_) => return None,
        };
        self.history = unique_key();
        Some(bytes)
    }

    /// A copy of the elements. Booleans are read as `u8`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(self.dtype().is_stored_as::<T>(), "expected {}, found {}", T::DTYPE, self.ty);
        Ok(self.bytes().chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// This tensor if its bytes are aligned for its elements, or else an aligned copy.
    pub fn aligned(&self) -> Result<Self> {
        let size = self.dtype().size();
        if size == 1
            || self.device_bytes().is_some()
            || self.bytes().as_ptr().addr().is_multiple_of(size)
        {
            return Ok(self.clone());
        }
        Ok(Self { history: self.history, ..Self::from_bytes(self.ty.clone(), self.bytes())? })
    }

    /// This tensor if it owns its bytes, or else a copy, which is safe from whoever lent them.
    pub fn detached(&self) -> Result<Self> {
        match *self.storage {
            Storage::Owned(_) | Storage::Pooled(_) | Storage::Narrow(_) => Ok(self.clone()),
            Storage::Resident(_) => self.to_main_memory(),
            Storage::Shared(_) | Storage::Writable(_) => {
                Self::from_bytes(self.ty.clone(), self.bytes())
            }
        }
    }

    /// The same bytes under another shape.
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let ty = self.ty.with_shape(shape);
        check_len(&ty, self.ty.byte_size())?;
        Ok(Self { ty, ..self.clone() })
    }

    /// The bytes in the form that crosses the plugin ABI.
    pub fn blob(&self) -> Blob {
        Blob::shared(self.storage.clone())
    }

    /// Names the bytes within this process, without reading a large tensor: equal keys mean
    /// equal bytes.
    pub fn key(&self) -> Key {
        if self.ty.byte_size() <= SMALL { Self::digest(self.bytes()) } else { self.history }
    }

    /// The key of whatever `recipe` makes. A recipe must name all that its result depends on.
    pub fn derive_key(recipe: impl Hash) -> Key {
        let mut bytes = Transcript(b"recipe".to_vec());
        recipe.hash(&mut bytes);
        Self::digest(&bytes.0)
    }

    /// Gives the tensor a [derived key](Self::derive_key), so that making it again finds what
    /// was cached for it.
    pub fn with_key(self, history: Key) -> Self {
        Self { history, ..self }
    }

    fn digest(bytes: &[u8]) -> Key {
        *blake3::hash(bytes).as_bytes().first_chunk().expect("a hash is longer than a key")
    }
}

fn check_size(ty: &TensorType, bytes: &[u8]) -> Result<()> {
    check_len(ty, bytes.len())
}

fn check_len(ty: &TensorType, given: usize) -> Result<()> {
    ty.check_limits()?;
    let needed = ty.byte_size();
    ensure!(needed == given, "{ty} takes {needed} bytes, but the data has {given}");
    Ok(())
}

fn unique_key() -> Key {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    u128::from(NEXT.fetch_add(1, Ordering::Relaxed)).to_le_bytes()
}

/// Collects what a value feeds to a hasher.
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

impl AsRef<[u8]> for Storage {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Pooled(loan) => loan.bytes(),
            Self::Shared(owner) => (**owner).as_ref(),
            Self::Writable(owner) => (**owner).as_ref(),
            Self::Resident(resident) => resident.bytes(),
            Self::Narrow(narrow) => narrow.widened(narrow.packed.bytes()),
        }
    }
}

/// Tensors are equal when their types and bytes are, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (self.history == other.history || self.bytes() == other.bytes())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Tensor({})", self.ty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_must_fill_the_shape() {
        let error = Tensor::new([2, 2], &[1f32; 3]).unwrap_err();
        assert_eq!(error.message(), "f32[2, 2] takes 16 bytes, but the data has 12");
        assert!(Tensor::zeros(TensorType::new(DType::F32, [1 << 40, 1 << 40, 0])).is_err());
    }

    #[test]
    fn writing_needs_sole_ownership_and_changes_the_key() {
        let mut tensor = Tensor::zeros(TensorType::new(DType::U8, [2 * SMALL])).unwrap();
        let (copy, key) = (tensor.clone(), tensor.key());
        assert!(tensor.bytes_mut().is_none());
        drop(copy);
        tensor.bytes_mut().unwrap()[0] = 1;
        assert_ne!(tensor.key(), key);
    }

    #[test]
    fn any_byte_but_zero_is_true() {
        let tensor = Tensor::shared(TensorType::new(DType::BOOL, [3]), [0, 1, 255]).unwrap();
        assert_eq!(tensor.bytes(), [0, 1, 1]);
    }
}
