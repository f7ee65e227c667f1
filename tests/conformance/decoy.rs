//! Inputs that are nearly a case's own. A session that has run them must still get the case right,
//! which it does not if a plan assumes something that its key leaves out.

use tenon_ir::{Dim, Graph, Tensor};

type Named = Vec<(String, Tensor)>;

/// The inputs with other contents, and then with other sizes where the model leaves them free.
pub fn decoys(graph: &Graph, inputs: &Named) -> [Named; 2] {
    let changed = inputs.iter().map(|(name, tensor)| (name.clone(), with_other_contents(tensor)));
    let resized = inputs.iter().map(|(name, tensor)| {
        let input = graph.inputs.iter().find(|&&input| *graph[input].name == **name);
        let dims = input.and_then(|&input| graph[input].ty.dims()).unwrap_or_default();
        (name.clone(), with_other_sizes(tensor, &dims))
    });
    [changed.collect(), resized.collect()]
}

/// Negates floats and booleans, and moves integers by one.
fn with_other_contents(tensor: &Tensor) -> Tensor {
    let (dtype, mut bytes) = (tensor.dtype(), tensor.bytes().to_vec());
    let (byte, bit) = if dtype.is_float() { (dtype.size() - 1, 0x80) } else { (0, 1) };
    bytes.chunks_mut(dtype.size()).for_each(|element| element[byte] ^= bit);
    Tensor::from_bytes(tensor.ty().clone(), &bytes).expect("the size is the same")
}

/// Grows each free size by one, and repeats the contents to fill it.
fn with_other_sizes(tensor: &Tensor, dims: &[Dim]) -> Tensor {
    let mut ty = tensor.ty().clone();
    for (size, dim) in ty.shape.iter_mut().zip(dims) {
        *size += usize::from(matches!(dim, Dim::Free(_)));
    }
    let contents = tensor.bytes().iter().copied().cycle().chain(std::iter::repeat(0));
    let bytes: Vec<_> = contents.take(ty.byte_size()).collect();
    Tensor::from_bytes(ty, &bytes).expect("the size is the type's")
}
