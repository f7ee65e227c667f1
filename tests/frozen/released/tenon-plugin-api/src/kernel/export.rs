//! Turns a [`Kernel`] into the C interface's table.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use super::{Call, Input, Kernel, Output, Spec, raw};
use crate::{Attr, Attrs, Result, abi, bail, ensure};

/// Exports a [`Kernel`] under the symbol that the manifest gives its operator.
#[macro_export]
macro_rules! export_operator {
    ($symbol:ident, $kernel:ty) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn $symbol() -> *const $crate::kernel::raw::Operator {
                $crate::kernel::table::<$kernel>()
            }
        };
    };
}

/// The table through which C calls a `K`.
pub fn table<K: Kernel>() -> &'static raw::Operator {
    const {
        &raw::Operator {
            abi: raw::ABI,
            size: size_of::<raw::Operator>() as u32,
            // Attributes are read by name and tensors with their types checked, so a manifest
            // that has changed gives an error without one.
            signature: ptr::null(),
            infer_outputs: Some(infer_outputs::<K>),
            compute: Some(compute::<K>),
            infer_scratch: Some(infer_scratch::<K>),
            infer_layouts: Some(infer_layouts::<K>),
            compute_cuda: K::CUDA,
        }
    }
}

/// Defines functions of the table. Each body gets the kernel and the decoded [`Frame`].
macro_rules! functions {
    ($(fn $name:ident($kernel:ident, $frame:ident) $body:block)+) => {
        $(unsafe extern "C" fn $name<K: Kernel>(call: *mut raw::Call) -> i32 {
            // SAFETY: the caller passes a call as `tenon_operator.h` describes it.
            unsafe {
                answer(&mut *call, |$frame| {
                    let $kernel = K::new(&$frame.attrs)?;
                    $body
                })
            }
        })+
    };
}

functions! {
    fn infer_outputs(kernel, frame) {
        kernel.infer_outputs(&frame.inputs, &mut frame.outputs)?;
        frame.write_back()
    }

    fn infer_layouts(kernel, frame) {
        kernel.infer_layouts(&mut frame.inputs, &mut frame.outputs)?;
        frame.write_back()
    }

    fn infer_scratch(kernel, frame) {
        frame.call.scratch_bytes = kernel.scratch_bytes(&frame.inputs, &frame.outputs)?;
        Ok(())
    }

    fn compute(kernel, frame) {
        let inputs = frame.inputs.iter().zip(&*frame.raw_inputs).map(|(spec, tensor)| {
            Input { spec, bytes: list(tensor.data.cast(), spec.byte_size()) }
        });
        let outputs = frame.outputs.iter().zip(&*frame.raw_outputs).map(|(spec, tensor)| {
            Output { spec, bytes: list_mut(tensor.data.cast(), spec.byte_size()) }
        });
        kernel.compute(Call {
            inputs: &inputs.collect::<Vec<_>>(),
            outputs: &mut outputs.collect::<Vec<_>>(),
            scratch: list_mut(frame.call.scratch.cast(), frame.call.scratch_bytes),
        })
    }
}

/// A call in Rust's types.
struct Frame<'a> {
    call: &'a mut raw::Call,
    raw_inputs: &'a mut [raw::Tensor],
    raw_outputs: &'a mut [raw::Tensor],
    attrs: Attrs,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
}

impl Frame<'_> {
    fn write_back(&mut self) -> Result<()> {
        let tensors = self.raw_inputs.iter_mut().chain(self.raw_outputs.iter_mut());
        for (tensor, spec) in tensors.zip(self.inputs.iter().chain(&self.outputs)) {
            *tensor = raw::Tensor::new(spec)?;
        }
        Ok(())
    }
}

/// Decodes a call for `body`, and turns its error or panic into a status and a message.
///
/// # Safety
/// The call's pointers must be as `tenon_operator.h` describes them.
unsafe fn answer(call: &mut raw::Call, body: impl FnOnce(&mut Frame) -> Result<()>) -> i32 {
    let outcome = abi::guard(|| {
        // SAFETY: the caller vouches for the three lists.
        let (attrs, raw_inputs, raw_outputs) = unsafe {
            let attrs = attributes(list(call.attributes, call.attribute_count))?;
            let inputs = list_mut(call.inputs, call.input_count);
            (attrs, inputs, list_mut(call.outputs, call.output_count))
        };
        let inputs = raw_inputs.iter().map(raw::Tensor::spec).collect::<Result<_>>()?;
        let outputs = raw_outputs.iter().map(raw::Tensor::spec).collect::<Result<_>>()?;
        body(&mut Frame { call, raw_inputs, raw_outputs, attrs, inputs, outputs })
    });
    let Err(message) = outcome.into_result() else { return 0 };
    let len = message.floor_char_boundary(raw::MAX_MESSAGE - 1);
    call.message[..len].copy_from_slice(&message.as_bytes()[..len]);
    call.message[len] = 0;
    1
}

/// # Safety
/// Each attribute's pointers must be as `tenon_operator.h` describes them.
unsafe fn attributes(attributes: &[raw::Attribute]) -> Result<Attrs> {
    use raw::Attribute as A;
    // SAFETY: the caller vouches that strings end in a zero.
    let text = |&text: &*const c_char| unsafe { CStr::from_ptr(text) }.to_string_lossy().into();
    let mut attrs = Attrs::new();
    for &A { name, kind, count, items } in attributes {
        let name: String = text(&name);
        ensure!(count == 1 || kind >= A::FLOATS, "attribute `{name}` has {count} items, not 1");
        // SAFETY: the caller vouches that there are `count` items of this kind.
        let value = unsafe {
            match kind {
                A::FLOAT => Attr::Float(*items.cast()),
                A::INT => Attr::Int(*items.cast()),
                A::STRING => Attr::Text(text(&*items.cast())),
                A::FLOATS => Attr::Floats(list(items.cast(), count).to_vec()),
                A::INTS => Attr::Ints(list(items.cast(), count).to_vec()),
                A::STRINGS => Attr::Texts(list(items.cast(), count).iter().map(text).collect()),
                _ => bail!("attribute `{name}` is of a newer kind"),
            }
        };
        attrs.insert(&name, value);
    }
    Ok(attrs)
}

/// # Safety
/// As for `slice::from_raw_parts`, except that C may give null for an empty list.
unsafe fn list<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(items, count) } }
}

/// # Safety
/// As for `slice::from_raw_parts_mut`, except that C may give null for an empty list.
unsafe fn list_mut<'a, T>(items: *mut T, count: usize) -> &'a mut [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(items, count) } }
}
