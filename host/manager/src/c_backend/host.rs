//! The table `TenonHost`: what a backend in C may ask for, and how it gives its answers.
//!
//! Each function is sound if the backend keeps to `tenon_backend.h`: it passes the call that it was
//! given, what that call has shown it, texts that end in a zero, and lists as long as it says.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::{ptr, slice};

use tenon_plugin_api::abi::{self, Blob, KernelKind, Key, Level, Operand, Pattern, Update};
use tenon_plugin_api::kernel::raw::Task;
use tenon_plugin_api::sdk::{self, Profiler, Project, ValueId};
use tenon_plugin_api::sizes::{Notation, Size, Symbols};
use tenon_plugin_api::{Error, Layout, Result, error};

use super::raw::{self, Call, Object, Text};
use super::view::ShownValue;
use crate::c::{Keeper, outcome};

/// What one instance of a backend is lent.
pub struct Lent {
    pub table: raw::Host,
    pub host: sdk::Host,
    options: Vec<(String, CString)>,
    settings: Vec<(String, CString)>,
}

/// The host's side of one call.
pub struct Frame<'a> {
    pub lent: &'a Lent,
    pub profiler: Profiler<'a>,
    pub symbols: Option<&'a Symbols>,
    pub answer: RefCell<Answer>,
}

/// All that a backend has said during a call.
#[derive(Default)]
pub struct Answer {
    pub patterns: Vec<Pattern>,
    pub layouts: Vec<(ValueId, Layout)>,
    pub bytes: Vec<u8>,
    pub project: Project,
    pub updates: Vec<Update>,
    /// The memory that it has asked to keep.
    pub kept: Vec<Blob>,
    /// Why one of these functions failed.
    pub failure: Option<Error>,
    texts: Keeper,
}

impl Lent {
    pub fn new(config: &abi::Config, host: sdk::Host) -> Result<Self> {
        let [options, settings] = [&config.options, &config.settings].map(|pairs| {
            pairs
                .iter()
                .map(|it| Ok((it.0.to_string(), CString::new(&*it.1)?)))
                .collect::<Result<_>>()
        });
        let table = raw::Host {
            size: size_of::<raw::Host>(),
            threads: host.threads(),
            option,
            setting,
            log,
            parallel_for,
            keep,
            packed,
            add_pattern,
            set_layout,
            write,
            add_file,
            add_command,
            add_update,
            time,
            is_within,
            is_multiple_of,
            are_equal,
            size_text,
            guard_text,
        };
        Ok(Self { table, host, options: options?, settings: settings? })
    }
}

impl Frame<'_> {
    /// Does `work`, and records its error or panic for the end of the call.
    fn attempt<T: Default>(&self, work: impl FnOnce() -> Result<T>) -> T {
        abi::result(abi::guard(work)).unwrap_or_else(|error| {
            self.answer.borrow_mut().failure.get_or_insert(error);
            T::default()
        })
    }

    fn hold(&self, blob: Blob) -> *const u8 {
        let address = blob.as_ptr();
        self.answer.borrow_mut().kept.push(blob);
        address
    }

    fn symbols(&self) -> Result<&Symbols> {
        self.symbols.ok_or_else(|| error!("it asks about free sizes where there are none"))
    }

    /// Writes something in a notation of the backend's.
    unsafe fn written(
        &self,
        own: raw::Notation,
        write: impl Fn(Notation) -> Option<String>,
    ) -> Text {
        self.attempt(|| {
            let names = &unsafe { texts(own.names, self.symbols()?.hints().len()) };
            let floor_div = (!own.floor_div.is_null()).then(|| unsafe { text(own.floor_div) });
            let written = write(Notation { names, floor_div: floor_div.as_deref() });
            Ok(written.map_or(ptr::null(), |it| self.answer.borrow_mut().texts.text(&it)))
        })
    }
}

unsafe fn frame<'a>(call: *mut Call) -> &'a Frame<'a> {
    unsafe { &*(*call).frame.cast() }
}

unsafe fn text(text: Text) -> String {
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

unsafe fn texts(first: *const Text, count: usize) -> Vec<String> {
    unsafe { list(first, count).iter().map(|&it| text(it)).collect() }
}

fn find(pairs: &[(String, CString)], name: &str) -> Text {
    pairs.iter().find(|(own, _)| own == name).map_or(ptr::null(), |(_, value)| value.as_ptr())
}

unsafe extern "C" fn option(call: *mut Call, name: Text) -> Text {
    unsafe { find(&frame(call).lent.options, &text(name)) }
}

unsafe extern "C" fn setting(call: *mut Call, name: Text) -> Text {
    unsafe { find(&frame(call).lent.settings, &text(name)) }
}

unsafe extern "C" fn log(call: *mut Call, level: i32, message: Text) {
    let level = [Level::WARNING, Level::INFO, Level::DEBUG][level.clamp(1, 3) as usize - 1];
    unsafe { frame(call).lent.host.log(level, &text(message)) }
}

unsafe extern "C" fn parallel_for(call: *mut Call, count: usize, task: Task, data: Object) {
    let data = data.expose_provenance();
    let body = |index| unsafe { task(ptr::with_exposed_provenance_mut(data), index) };
    // It fails only on a panic, and C has none.
    _ = unsafe { frame(call) }.lent.host.parallel_for(count, body);
}

unsafe extern "C" fn keep(call: *mut Call, value: *const raw::Value) -> *const u8 {
    /// No element is wider.
    const ALIGNMENT: usize = size_of::<u64>();
    let (frame, shown) = unsafe { (frame(call), &*value.cast::<ShownValue>()) };
    frame.attempt(|| {
        let blob = shown.constant.as_ref().ok_or_else(|| error!("only a constant can be kept"))?;
        let element = blob.len().checked_div(unsafe { (*value).elements } as usize);
        if blob.as_ptr().addr().is_multiple_of(element.unwrap_or(ALIGNMENT)) {
            return Ok(frame.hold(blob.clone()));
        }
        let key = [&b"tenon.aligned"[..], &unsafe { *(*value).key.cast::<Key>() }].concat();
        let copy = |memory: &mut [u8]| {
            memory.copy_from_slice(blob);
            Ok(())
        };
        Ok(frame.hold(frame.lent.host.packed(&key, blob.len(), copy)?))
    })
}

unsafe extern "C" fn packed(
    call: *mut Call,
    key: *const u8,
    key_bytes: usize,
    bytes: usize,
    fill: raw::Fill,
    data: Object,
) -> *const u8 {
    let fill = |memory: &mut [u8]| unsafe {
        let status = fill(call, data, memory.as_mut_ptr());
        Ok(outcome(status, &(*call).message)?)
    };
    let (frame, key) = unsafe { (frame(call), list(key, key_bytes)) };
    frame.attempt(|| Ok(frame.hold(frame.lent.host.packed(key, bytes, fill)?)))
}

unsafe extern "C" fn add_pattern(
    call: *mut Call,
    name: Text,
    nodes: *const raw::PatternNode,
    count: usize,
) {
    let operand = |&wanted: &i32| match wanted {
        1.. => Operand::node(wanted as usize - 1),
        -2 => Operand::CONSTANT,
        _ => Operand::ANY,
    };
    let node = |node: &raw::PatternNode| abi::PatternNode {
        ops: unsafe { text(node.ops) }.split('|').map(Into::into).collect(),
        inputs: node.inputs.iter().take_while(|&&wanted| wanted != 0).map(operand).collect(),
    };
    unsafe {
        let (name, nodes) = (text(name).into(), list(nodes, count).iter().map(node).collect());
        frame(call).answer.borrow_mut().patterns.push(Pattern { name, nodes });
    }
}

unsafe extern "C" fn set_layout(call: *mut Call, value: *const raw::Value, order: *const i32) {
    unsafe {
        let order = list(order, (*value).rank as usize).iter().map(|&axis| axis as usize);
        let layout = Layout::new(&Vec::from_iter(order));
        frame(call).answer.borrow_mut().layouts.push(((*value).id, layout));
    }
}

unsafe extern "C" fn write(call: *mut Call, bytes: *const u8, count: usize) {
    unsafe { frame(call).answer.borrow_mut().bytes.extend_from_slice(list(bytes, count)) }
}

unsafe extern "C" fn add_file(call: *mut Call, path: Text, bytes: *const u8, count: usize) {
    unsafe {
        let project = &mut frame(call).answer.borrow_mut().project;
        *project = std::mem::take(project).file(&text(path), list(bytes, count).to_vec());
    }
}

unsafe extern "C" fn add_command(call: *mut Call, words: *const Text, count: usize) {
    let (frame, words) = unsafe { (frame(call), texts(words, count)) };
    let project = &mut frame.answer.borrow_mut().project;
    *project = std::mem::take(project).build_command(&Vec::from_iter(words.iter().map(|it| &**it)));
}

unsafe extern "C" fn add_update(call: *mut Call, input: usize, output: usize) {
    unsafe { frame(call) }.answer.borrow_mut().updates.push(Update { input, output });
}

unsafe extern "C" fn time(
    call: *mut Call,
    kernel: Text,
    node: Text,
    kind: i32,
    task: Task,
    data: Object,
) {
    let kind = if kind == 0 { KernelKind::COMPUTE } else { KernelKind::COPY };
    unsafe {
        let [kernel, node] = [kernel, node].map(|it| CStr::from_ptr(it).to_string_lossy());
        frame(call).profiler.time(&kernel, &node, kind, || task(data, 0));
    }
}

unsafe extern "C" fn is_within(call: *mut Call, size: *const Size, least: i64, most: i64) -> bool {
    let (frame, size) = unsafe { (frame(call), &*size) };
    let is_above = || least == i64::MIN || size.at_least(least);
    frame.attempt(|| Ok(is_above() && (most == i64::MAX || size.at_most(most))))
}

unsafe extern "C" fn is_multiple_of(call: *mut Call, size: *const Size, divisor: i64) -> bool {
    unsafe { frame(call).attempt(|| Ok((*size).is_multiple_of(divisor))) }
}

unsafe extern "C" fn are_equal(call: *mut Call, size: *const Size, other: *const Size) -> bool {
    unsafe { frame(call).attempt(|| Ok((*size).equals(&*other))) }
}

unsafe extern "C" fn size_text(
    call: *mut Call,
    size: *const Size,
    notation: raw::Notation,
) -> Text {
    unsafe { frame(call).written(notation, |notation| Some((*size).written(notation))) }
}

unsafe extern "C" fn guard_text(call: *mut Call, index: usize, notation: raw::Notation) -> Text {
    unsafe {
        let frame = frame(call);
        frame.written(notation, |it| frame.symbols?.guards(it).into_iter().nth(index))
    }
}
