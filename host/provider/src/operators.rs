//! Declares the plugins' custom operators to ONNX Runtime, which opens no model with an operator that
//! it has not heard of. They have no kernel there, and run inside Tenon's subgraphs.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::ptr;

use tenon_ir::DType;
use tenon_manager::Registry;
use tenon_plugin_api::kernel::{Declaration, Port};
use tenon_plugin_api::{Result, bail};

use crate::factory;
use crate::ort::api::{self, Code, Object, Status, Text, c_string, check, status};
use crate::ort::tables::OrtCustomOp;

/// ONNX Runtime has the declarations of the domains that start like this.
const ITS_OWN_DOMAINS: [&str; 3] = ["ai.onnx", "com.microsoft", "com.ms."];

/// How many combinations of element types are declared for one operator.
const MAX_COMBINATIONS: usize = 256;

/// ONNX Runtime's domains, and the operators that they point to.
pub struct Domains {
    raw: Vec<Object>,
    operators: Vec<Box<[Operator]>>,
}

/// An operator with one element type for each port, from which ONNX Runtime infers its results'.
#[repr(C)]
struct Operator {
    table: OrtCustomOp,
    name: CString,
    inputs: Vec<TypedPort>,
    outputs: Vec<TypedPort>,
}

struct TypedPort {
    element_type: c_int,
    /// A value of `OrtCustomOpInputOutputCharacteristic`.
    characteristic: c_int,
}

impl Domains {
    /// Reads the manifests of the plugins that are found without any option, and loads no code.
    pub fn discover() -> Result<Self> {
        let registry = Registry::discover(&[])?;
        let plugins = registry.plugins().iter().filter(|plugin| plugin.shadowed_by().is_none());
        let specs =
            plugins.filter_map(|plugin| plugin.manifest().ok()).flat_map(|it| &it.operators);
        let mut declared = BTreeMap::<&str, BTreeMap<&str, &Declaration>>::new();
        for it in specs.map(|spec| &spec.declaration) {
            if !ITS_OWN_DOMAINS.iter().any(|own| it.domain.starts_with(own)) {
                declared.entry(&it.domain).or_default().insert(&it.name, it);
            }
        }
        let mut domains = Self { raw: Vec::new(), operators: Vec::new() };
        for (name, declarations) in declared {
            domains
                .add(name, declarations.into_values().flat_map(Operator::combinations).collect())?;
        }
        Ok(domains)
    }

    fn add(&mut self, name: &str, operators: Box<[Operator]>) -> Result<()> {
        let mut domain = ptr::null();
        // SAFETY: the name is copied, and the operators stay where they are until the domain is released.
        unsafe {
            check(api::CreateCustomOpDomain(c_string(name).as_ptr(), &raw mut domain))?;
            self.raw.push(domain);
            let mut operators = self.operators.push_mut(operators).iter();
            operators
                .try_for_each(|it| check(api::CustomOpDomain_Add(domain, ptr::from_ref(it).cast())))
        }
    }

    pub fn raw(&self) -> &[Object] {
        &self.raw
    }
}

impl Drop for Domains {
    fn drop(&mut self) {
        // SAFETY: these are its own, and ONNX Runtime releases a factory after its sessions.
        self.raw.iter().for_each(|&domain| unsafe { api::ReleaseCustomOpDomain(domain) });
    }
}

impl Operator {
    /// One operator for each way to give types to the declaration's type variables.
    fn combinations(declaration: &Declaration) -> Vec<Self> {
        let ports = declaration.inputs.iter().chain(&declaration.outputs);
        let mut choices = vec![BTreeMap::<&str, DType>::new()];
        for (variable, dtypes) in BTreeMap::from_iter(ports.map(|it| (&*it.variable, &it.dtypes))) {
            let extended = choices.iter().flat_map(|choice| {
                dtypes
                    .iter()
                    .map(|&dtype| choice.clone().into_iter().chain([(variable, dtype)]).collect())
            });
            choices = extended.take(MAX_COMBINATIONS).collect();
        }
        let operator = |choice: BTreeMap<&str, DType>| {
            let typed = |port: &Port| TypedPort {
                element_type: choice[&*port.variable].code() as c_int,
                characteristic: if port.traits.variadic { 2 } else { port.traits.optional.into() },
            };
            Self {
                table: TABLE,
                name: c_string(&declaration.name),
                inputs: declaration.inputs.iter().map(typed).collect(),
                outputs: declaration.outputs.iter().map(typed).collect(),
            }
        };
        choices.into_iter().map(operator).collect()
    }
}

/// A function of the table that reads something of its operator.
macro_rules! property {
    (|$operator:ident $(, $index:ident)?| -> $ty:ty { $body:expr }) => {{
        unsafe extern "C" fn property(this: Object $(, $index: usize)?) -> $ty {
            // SAFETY: ONNX Runtime passes the table's address, which is its operator's.
            let $operator = unsafe { &*this.cast::<Operator>() };
            $body
        }
        property
    }};
}

const TABLE: OrtCustomOp = OrtCustomOp {
    version: OrtCustomOp::VERSION,
    CreateKernel: None,
    GetName: property!(|it| -> Text { it.name.as_ptr() }),
    GetExecutionProviderType: factory::name,
    GetInputType: property!(|it, index| -> c_int { it.inputs[index].element_type }),
    GetInputTypeCount: property!(|it| -> usize { it.inputs.len() }),
    GetOutputType: property!(|it, index| -> c_int { it.outputs[index].element_type }),
    GetOutputTypeCount: property!(|it| -> usize { it.outputs.len() }),
    KernelCompute: None,
    KernelDestroy: destroy_kernel,
    GetInputCharacteristic: property!(|it, index| -> c_int { it.inputs[index].characteristic }),
    GetOutputCharacteristic: property!(|it, index| -> c_int { it.outputs[index].characteristic }),
    GetInputMemoryType: default_memory,
    GetVariadicInputMinArity: one,
    GetVariadicInputHomogeneity: one,
    GetVariadicOutputMinArity: one,
    GetVariadicOutputHomogeneity: one,
    CreateKernelV2: create_kernel,
    KernelComputeV2: compute,
};

extern "C" fn default_memory(_: Object, _: usize) -> c_int {
    0
}

/// A variadic port has at least one tensor, and one element type.
extern "C" fn one(_: Object) -> c_int {
    1
}

extern "C" fn create_kernel(this: Object, _: Object, _: Object, _: *mut Object) -> Status {
    compute(this, ptr::null())
}

extern "C" fn compute(_: Object, _: Object) -> Status {
    status(Code::ProviderFailed, || {
        bail!("a plugin's operator runs only in a subgraph that Tenon takes")
    })
}

extern "C" fn destroy_kernel(_: Object) {}
