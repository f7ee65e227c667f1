//! Turns the SDK's traits into the ABI's tables.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Backend, Compiled, Config, Executable, Group, Host, Profiler, Region, Run};
use super::{FreeSizes, Template};
use crate::abi::sizes::{self, GuardedProject, Sizes};
use crate::abi::{self, Extension, ExtensionTable, Handle, InPlace, Outcome, Profile, guard};
use crate::abi::{Blob, Cost, Fingerprint, Load, Rewrite, Save};
use crate::abi::{ROption, RSlice, RStr, RString, RVec};
use crate::{DType, Result, error};

/// Makes this library a backend plugin. The argument is a function or closure from a
/// [`Config`] and a [`Host`] to a `Result` of a [`Backend`].
#[macro_export]
macro_rules! export_backend {
    ($create:expr) => {
        // This is what `abi_stable::export_root_module` writes. That attribute would make every
        // plugin depend on `abi_stable` itself.
        #[allow(unsafe_code, non_upper_case_globals)]
        const _: () = {
            use $crate::__private::abi_stable::library::{self, CheckTypeLayout, LibHeader};
            use $crate::__private::abi_stable::prefix_type::PrefixTypeTrait;

            extern "C" fn create_backend(
                config: &$crate::abi::Config,
                host: $crate::abi::Host,
            ) -> $crate::abi::Outcome<$crate::abi::Backend> {
                $crate::sdk::create_backend(config, host, $create)
            }

            extern "C" fn root_module() -> library::RootModuleResult {
                library::__call_root_module_loader(|| {
                    $crate::abi::Plugin { create_backend }.leak_into_prefix()
                })
            }

            #[unsafe(no_mangle)]
            // SAFETY: `root_module` returns a `PluginRef`.
            static _1as_0lib_1header_0root_bmodule_bloader: LibHeader = unsafe {
                LibHeader::from_constructor::<$crate::abi::PluginRef>(
                    root_module,
                    CheckTypeLayout::Yes,
                )
            };
        };
    };
}

/// The body of a plugin's entry point. [`export_backend!`] calls it, and so does a built-in.
pub fn create_backend<B: Backend>(
    config: &abi::Config,
    host: abi::Host,
    create: impl FnOnce(Config, Host) -> Result<B>,
) -> Outcome<abi::Backend> {
    guard(|| create(Config(config), Host(host)).map(wrap_backend))
}

/// The table through which a host calls `backend`.
pub fn wrap_backend<B: Backend>(backend: B) -> abi::Backend {
    abi::Backend {
        this: Handle::new(Arc::new(backend)),
        probe: probe::<B>,
        patterns: patterns::<B>,
        check: check::<B>,
        infer_layout: infer_layout::<B>,
        emit: emit::<B>,
        compile: compile::<B>,
        extension: backend_extension::<B>,
    }
}

/// Defines functions of a table whose `this` holds a `$this`. Each catches panics.
macro_rules! entry_points {
    ($this:ident: $bound:ident; $(fn $name:ident($object:ident $(, $arg:ident: $ty:ty)*) -> $result:ty $body:block)+) => {
        $(unsafe extern "C" fn $name<$this: $bound>(this: &Handle $(, $arg: $ty)*) -> Outcome<$result> {
            // SAFETY: the host passes the `this` of the table that holds this function.
            let $object = unsafe { this.get::<$this>() };
            guard(|| $body)
        })+
    };
}

entry_points! {
    B: Backend;

    fn probe(backend) -> () {
        backend.probe()
    }

    fn patterns(backend) -> RVec<abi::Pattern> {
        Ok(backend.patterns().into())
    }

    fn check(backend, graph: &abi::Graph, group: &abi::Group) -> ROption<RString> {
        let group = Group::new(graph, group);
        let verdict = group.require_dtypes(DType::ALL).and_then(|()| backend.check(group));
        Ok(verdict.err().map(|reason| reason.message().into()).into())
    }

    fn infer_layout(backend, graph: &abi::Graph, group: &abi::Group) -> RVec<abi::ValueLayout> {
        Ok(backend.infer_layout(Group::new(graph, group))?.0.into())
    }

    fn rewrite(backend, graph: &abi::Graph, group: &abi::Group) -> ROption<RString> {
        let group = Group::new(graph, group);
        let text = group.require_dtypes(DType::ALL).map_or(Ok(None), |()| backend.rewrite(group))?;
        Ok(text.map(RString::from).into())
    }

    fn cost(backend, graph: &abi::Graph, group: &abi::Group) -> f32 {
        backend.cost(Group::new(graph, group))
    }

    fn fingerprint(backend) -> Fingerprint {
        backend.fingerprint().ok_or_else(|| error!("it no longer has a fingerprint"))
    }

    fn load(backend, graph: &abi::Graph, saved: &Blob) -> abi::Executable {
        Ok(backend.load(Region::new(graph), saved)?.0)
    }

    fn location(backend) -> abi::DLDevice {
        Ok(device(backend)?.location())
    }

    fn allocate(backend, bytes: usize) -> *mut c_void {
        device(backend)?.allocate(bytes)
    }

    fn free(backend, address: *mut c_void) -> () {
        // SAFETY: the ABI asks of the host what the SDK's function needs.
        unsafe { device(backend)?.free(address) }
    }

    fn create_stream(backend) -> *mut c_void {
        device(backend)?.create_stream()
    }

    fn release_stream(backend, stream: *mut c_void) -> () {
        // SAFETY: as for `free`.
        unsafe { device(backend)?.release_stream(stream) }
    }

    fn copy(backend, transfer: &abi::Transfer, stream: *mut c_void) -> () {
        // SAFETY: as for `free`.
        unsafe { device(backend)?.copy(transfer, stream) }
    }

    fn wait(backend, stream: *mut c_void) -> () {
        // SAFETY: as for `free`.
        unsafe { device(backend)?.wait(stream) }
    }

    fn emit(backend, graph: &abi::Graph) -> abi::Project {
        Ok(backend.emit(Region::new(graph))?.0)
    }

    fn compile(backend, graph: &abi::Graph) -> abi::Executable {
        Ok(backend.compile(Region::new(graph))?.0)
    }

    fn template(backend, graph: &abi::Graph, free: &sizes::FreeSizes) -> sizes::Template {
        let free = FreeSizes::from_abi(free)?;
        let this = Handle::new(Arc::new(backend.template(Region::with_free_sizes(graph, &free))?));
        let symbols = free.symbols().to_abi();
        Ok(sizes::Template { this, symbols, bind, save: save_template, restore })
    }

    fn emit_free(backend, graph: &abi::Graph, free: &sizes::FreeSizes) -> GuardedProject {
        let free = FreeSizes::from_abi(free)?;
        let project = backend.emit(Region::with_free_sizes(graph, &free))?.0;
        Ok(GuardedProject { project, symbols: free.symbols().to_abi() })
    }
}

fn device(backend: &impl Backend) -> Result<&dyn super::Device> {
    backend.device().ok_or_else(|| error!("it no longer has a device"))
}

unsafe extern "C" fn bind(this: &Handle, symbols: RSlice<i64>) -> Outcome<abi::Executable> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let template = unsafe { this.get::<Template>() };
    guard(|| Ok((template.bind)(&symbols)?.0))
}

unsafe extern "C" fn save_template(this: &Handle) -> Outcome<ROption<Blob>> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let saving = unsafe { this.get::<Template>() }.saving.as_ref();
    guard(|| Ok(saving.map_or(Ok(None), |it| it.save())?.map(Blob::new).into()))
}

unsafe extern "C" fn restore(this: &Handle, saved: &Blob) -> Outcome<()> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let saving = unsafe { this.get::<Template>() }.saving.as_ref();
    guard(|| saving.ok_or_else(|| error!("this template saves nothing"))?.restore(saved))
}

unsafe extern "C" fn backend_extension<B: Backend>(
    this: &Handle,
    name: RStr,
) -> ROption<Extension> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let backend = unsafe { this.get::<B>() };
    let find = || match name.as_str() {
        Sizes::NAME if backend.takes_free_sizes() => {
            Some(Extension::new(const { &Sizes { template: template::<B>, emit: emit_free::<B> } }))
        }
        Rewrite::NAME if backend.gives_rewrites() => {
            Some(Extension::new(const { &Rewrite { rewrite: rewrite::<B> } }))
        }
        Cost::NAME if backend.gives_costs() => {
            Some(Extension::new(const { &Cost { cost: cost::<B> } }))
        }
        Load::NAME if backend.fingerprint().is_some() => {
            Some(Extension::new(const { &Load { fingerprint: fingerprint::<B>, load: load::<B> } }))
        }
        abi::Device::NAME if backend.device().is_some() => Some(Extension::new(
            const {
                &abi::Device {
                    location: location::<B>,
                    allocate: allocate::<B>,
                    free: free::<B>,
                    create_stream: create_stream::<B>,
                    release_stream: release_stream::<B>,
                    copy: copy::<B>,
                    wait: wait::<B>,
                }
            },
        )),
        _ => backend.extension(&name),
    };
    guard(|| Ok(find().into())).unwrap_or(ROption::RNone)
}

impl Compiled {
    /// Wraps an executable for the host.
    pub fn new<E: Executable>(executable: E) -> Self {
        let scratch_bytes = executable.scratch_bytes();
        Self(abi::Executable {
            this: Handle::new(Arc::new(Exported { executable, scratch_bytes })),
            scratch_bytes,
            create_context: create_context::<E>,
            run: run::<E>,
            extension: executable_extension::<E>,
        })
    }
}

/// An executable with the scratch size that the host was told.
struct Exported<E> {
    executable: E,
    scratch_bytes: usize,
}

unsafe extern "C" fn create_context<E: Executable>(this: &Handle) -> Outcome<Handle> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let exported = unsafe { this.get::<Exported<E>>() };
    guard(|| Ok(Handle::new(Arc::new(Mutex::new(exported.executable.context()?)))))
}

/// # Safety
/// `this` and the context must belong to an `E`, and `args` must keep its documented promises.
unsafe fn run_with<E: Executable>(
    this: &Handle,
    args: &abi::RunArgs,
    profiler: Profiler,
) -> Result<()> {
    // SAFETY: the caller vouches for all three.
    let (exported, context, run) = unsafe {
        let exported = this.get::<Exported<E>>();
        let context = args.context.get::<Mutex<E::Context>>();
        (exported, context, Run::new(args, exported.scratch_bytes, profiler))
    };
    exported.executable.run(&mut context.lock().unwrap_or_else(PoisonError::into_inner), run)
}

unsafe extern "C" fn run<E: Executable>(this: &Handle, args: &abi::RunArgs) -> Outcome<()> {
    // SAFETY: the ABI asks of the host what `run_with` needs.
    guard(|| unsafe { run_with::<E>(this, args, Profiler::default()) })
}

unsafe extern "C" fn profile<E: Executable>(
    this: &Handle,
    args: &abi::RunArgs,
) -> Outcome<RVec<abi::KernelTime>> {
    guard(|| {
        let times = RefCell::default();
        // SAFETY: the ABI asks of the host what `run_with` needs.
        unsafe { run_with::<E>(this, args, Profiler(Some(&times)))? };
        Ok(times.into_inner().into())
    })
}

unsafe extern "C" fn executable_extension<E: Executable>(
    this: &Handle,
    name: RStr,
) -> ROption<Extension> {
    if name == Save::NAME {
        return ROption::RSome(Extension::new(const { &Save { save: save::<E> } }));
    }
    if name == Profile::NAME {
        return ROption::RSome(Extension::new(const { &Profile { run: profile::<E> } }));
    }
    // SAFETY: the host passes the `this` of the table that holds this function.
    let exported = unsafe { this.get::<Exported<E>>() };
    let find = || match name == InPlace::NAME && !exported.executable.updates().is_empty() {
        true => Some(Extension::new(const { &InPlace { updates: updates::<E>, run: run::<E> } })),
        false => exported.executable.extension(&name),
    };
    guard(|| Ok(find().into())).unwrap_or(ROption::RNone)
}

unsafe extern "C" fn updates<E: Executable>(this: &Handle) -> Outcome<RVec<abi::Update>> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let exported = unsafe { this.get::<Exported<E>>() };
    guard(|| Ok(exported.executable.updates().into()))
}

unsafe extern "C" fn save<E: Executable>(this: &Handle) -> Outcome<Blob> {
    // SAFETY: the host passes the `this` of the table that holds this function.
    let exported = unsafe { this.get::<Exported<E>>() };
    guard(|| exported.executable.save().map(Blob::new))
}
