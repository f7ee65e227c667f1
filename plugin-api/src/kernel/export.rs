//! Turns a [`Kernel`] into the C interface's table.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

use super::{Call, Input, Kernel, Output, Prepare, Spec, TensorAttr, Threads, raw};
use crate::attrs::AttrValue;
use crate::{Attr, Attrs, Result, abi, bail, ensure};

/// Exports a [`Kernel`] under the symbol that the manifest gives its operator. For one that
/// implements [`Prepare`], add `prepared` as a third argument.
#[macro_export]
macro_rules! export_operator {
    ($symbol:ident, $kernel:ty) => {
        $crate::export_operator!(@ $symbol, $crate::kernel::table::<$kernel>());
    };
    ($symbol:ident, $kernel:ty, prepared) => {
        $crate::export_operator!(@ $symbol, $crate::kernel::prepared_table::<$kernel>());
    };
    (@ $symbol:ident, $table:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn $symbol() -> *const $crate::kernel::raw::Operator {
                $table
            }
        };
    };
}

/// The table through which C calls a `K`.
pub fn table<K: Kernel>() -> &'static raw::Operator {
    const { &functions::<K>() }
}

/// The table through which C calls a `K` that is prepared once.
pub fn prepared_table<K: Prepare>() -> &'static raw::Operator {
    const {
        &raw::Operator {
            prepare: Some(prepare::<K>),
            release: Some(release::<K>),
            ..functions::<K>()
        }
    }
}

const fn functions<K: Kernel>() -> raw::Operator {
    raw::Operator {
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
        prepare: None,
        release: None,
    }
}

/// Defines functions of the table. Each body gets the kernel and the decoded [`Frame`].
macro_rules! entry_points {
    ($(fn $name:ident($kernel:ident, $frame:ident) $body:block)+) => {
        $(unsafe extern "C" fn $name<K: Kernel>(call: *mut raw::Call) -> i32 {
            // SAFETY: the caller passes a call as `tenon_operator.h` describes it, and a state comes
            // from this table's `prepare`.
            unsafe {
                answer(call, |$frame| {
                    let $kernel = match $frame.extras.state.cast::<K>().as_ref() {
                        Some(prepared) => prepared,
                        None => &K::new(&$frame.attributes()?)?,
                    };
                    $body
                })
            }
        })+
    };
}

entry_points! {
    fn infer_outputs(kernel, frame) {
        let inputs = readable(&frame.inputs, frame.raw_inputs);
        kernel.infer_from_contents(&inputs, &mut frame.outputs)?;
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
        let outputs = frame.outputs.iter().zip(&*frame.raw_outputs).map(|(spec, tensor)| {
            Output { spec, bytes: list_mut(tensor.data.cast(), spec.byte_size()) }
        });
        let raw::Extras { threads, pool, parallel_for, .. } = frame.extras;
        let run = |count, task: &(dyn Fn(usize) + Sync)| match parallel_for {
            Some(run) => run(pool, count, run_task, (&raw const task).cast_mut().cast()),
            None => (0..count).for_each(task),
        };
        kernel.compute(Call {
            inputs: &readable(&frame.inputs, frame.raw_inputs),
            outputs: &mut outputs.collect::<Vec<_>>(),
            scratch: list_mut(frame.call.scratch.cast(), frame.call.scratch_bytes),
            threads: Threads::new(threads, &run),
        })
    }
}

unsafe extern "C" fn run_task(data: *mut c_void, index: usize) {
    // SAFETY: `compute` passes its task as the data, and waits for the loop.
    unsafe { (*data.cast::<&(dyn Fn(usize) + Sync)>())(index) }
}

unsafe extern "C" fn prepare<K: Prepare>(call: *mut raw::Call) -> i32 {
    // SAFETY: a caller that knows `prepare` passes a whole call.
    unsafe {
        answer(call, |frame| {
            let attrs = frame.attributes()?;
            let mut kernel = K::new(&attrs)?;
            kernel.prepare(&attrs, &readable(&frame.inputs, frame.raw_inputs))?;
            (*call.cast::<raw::WholeCall>()).extras.state = Box::into_raw(Box::new(kernel)).cast();
            Ok(())
        })
    }
}

unsafe extern "C" fn release<K: Prepare>(call: *mut raw::Call) -> i32 {
    // SAFETY: the state comes from `prepare`, and is released once.
    unsafe {
        answer(call, |frame| {
            drop(Box::from_raw(frame.extras.state.cast::<K>()));
            Ok(())
        })
    }
}

/// A call in Rust's types.
struct Frame<'a> {
    call: &'a mut raw::Call,
    extras: raw::Extras,
    raw_inputs: &'a mut [raw::Tensor],
    raw_outputs: &'a mut [raw::Tensor],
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

    fn attributes(&self) -> Result<Attrs> {
        // SAFETY: whoever made the frame has vouched for the call.
        unsafe { attributes(list(self.call.attributes, self.call.attribute_count)) }
    }
}

/// A tensor that has no data gets no bytes.
///
/// # Safety
/// Each tensor's data must be null, or hold its spec for `'a`.
unsafe fn readable<'a>(specs: &'a [Spec], tensors: &[raw::Tensor]) -> Vec<Input<'a>> {
    let input = |(spec, tensor): (&'a Spec, &raw::Tensor)| {
        let len = if tensor.data.is_null() { 0 } else { spec.byte_size() };
        // SAFETY: the caller vouches for it.
        Input { spec, bytes: unsafe { list(tensor.data.cast(), len) } }
    };
    specs.iter().zip(tensors).map(input).collect()
}

/// Decodes a call for `body`, and turns its error or panic into a status and a message.
///
/// # Safety
/// The call's pointers must be as `tenon_operator.h` describes them.
unsafe fn answer(call: *mut raw::Call, body: impl FnOnce(&mut Frame) -> Result<()>) -> i32 {
    // SAFETY: the call is as large as it says.
    let (extras, call) = unsafe {
        let is_whole = (*call).size >= size_of::<raw::WholeCall>();
        (
            if is_whole { (*call.cast::<raw::WholeCall>()).extras } else { raw::Extras::NONE },
            &mut *call,
        )
    };
    let outcome = abi::guard(|| {
        // SAFETY: the caller vouches for both lists.
        let (raw_inputs, raw_outputs) = unsafe {
            (list_mut(call.inputs, call.input_count), list_mut(call.outputs, call.output_count))
        };
        let inputs = raw_inputs.iter().map(raw::Tensor::spec).collect::<Result<_>>()?;
        let outputs = raw_outputs.iter().map(raw::Tensor::spec).collect::<Result<_>>()?;
        body(&mut Frame { call, extras, raw_inputs, raw_outputs, inputs, outputs })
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
                A::TENSOR => {
                    let tensor = slice::from_ref(&*items.cast::<raw::Tensor>());
                    TensorAttr::new(&readable(&[tensor[0].plain_spec()?], tensor)[0]).to_attr()
                }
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
