//! Views of the graphs that ONNX Runtime shows to a provider. Each holds a live object of its kind.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;

use tenon_plugin_api::{Result, bail};

use super::Value;
use super::api::{self, Object, Status, Text, check, get, list, text};

#[derive(Clone, Copy)]
pub struct Graph<'g>(Object, PhantomData<&'g ()>);

#[derive(Clone, Copy)]
pub struct Node<'g>(Object, PhantomData<&'g ()>);

/// A value's name and type.
#[derive(Clone, Copy)]
pub struct ValueInfo<'g>(Object, PhantomData<&'g ()>);

/// What is known of a tensor before a run.
pub struct TensorInfo {
    /// ONNX's number for its element type.
    pub element_type: i32,
    /// Each axis's size, which is negative if it is free, and its name. `None` if the rank is free.
    pub dims: Option<Vec<(i64, String)>>,
}

pub enum AttributeValue {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    Text(Vec<u8>),
    Texts(Vec<Vec<u8>>),
    Tensor(Value<'static>),
}

/// The functions that give a list's length and its items.
type ListFunctions =
    (unsafe fn(Object, *mut usize) -> Status, unsafe fn(Object, *mut Object, usize) -> Status);

/// One of an object's lists of values. A value that is left out is `None`.
///
/// # Safety
/// The object is live for `'g`, and the functions are for a list of `OrtValueInfo` in it.
unsafe fn values<'g>(
    (count, items): ListFunctions,
    object: Object,
) -> Result<Vec<Option<ValueInfo<'g>>>> {
    // SAFETY: the caller answers for both calls.
    let items = unsafe { list(items, object, get(count, object)?) }?;
    Ok(items.into_iter().map(|it| (!it.is_null()).then_some(ValueInfo(it, PhantomData))).collect())
}

impl<'g> Graph<'g> {
    /// # Safety
    /// It is an `OrtGraph` that is live for `'g`.
    pub unsafe fn new(graph: Object) -> Self {
        Self(graph, PhantomData)
    }

    /// Whether it is a node's body.
    pub fn is_nested(self) -> Result<bool> {
        // SAFETY: the graph is live.
        Ok(!unsafe { get(api::Graph_GetParentNode, self.0) }?.is_null())
    }

    /// The version of each domain.
    pub fn opsets(self) -> Result<Vec<(String, i64)>> {
        // SAFETY: the graph is live and owns the names, and both lists have that length.
        unsafe {
            let count = get(api::Graph_GetNumOperatorSets, self.0)?;
            let (mut domains, mut versions) = (vec![ptr::null(); count], vec![0; count]);
            check(api::Graph_GetOperatorSets(
                self.0,
                domains.as_mut_ptr(),
                versions.as_mut_ptr(),
                count,
            ))?;
            Ok(domains.into_iter().map(|it| text(it)).zip(versions).collect())
        }
    }

    /// The nodes, each after those that it reads.
    pub fn nodes(self) -> Result<Vec<Node<'g>>> {
        // SAFETY: the graph is live.
        let nodes =
            unsafe { list(api::Graph_GetNodes, self.0, get(api::Graph_GetNumNodes, self.0)?) }?;
        Ok(nodes.into_iter().map(|node| Node(node, PhantomData)).collect())
    }

    pub fn inputs(self) -> Result<Vec<ValueInfo<'g>>> {
        self.values((api::Graph_GetNumInputs, api::Graph_GetInputs))
    }

    pub fn outputs(self) -> Result<Vec<ValueInfo<'g>>> {
        self.values((api::Graph_GetNumOutputs, api::Graph_GetOutputs))
    }

    pub fn initializers(self) -> Result<Vec<ValueInfo<'g>>> {
        self.values((api::Graph_GetNumInitializers, api::Graph_GetInitializers))
    }

    fn values(self, functions: ListFunctions) -> Result<Vec<ValueInfo<'g>>> {
        // SAFETY: the graph is live, and the callers above name its lists.
        Ok(unsafe { values(functions, self.0) }?.into_iter().flatten().collect())
    }
}

impl<'g> Node<'g> {
    /// # Safety
    /// It is an `OrtNode` that is live for `'g`.
    pub unsafe fn new(node: Object) -> Self {
        Self(node, PhantomData)
    }

    pub fn raw(self) -> Object {
        self.0
    }

    pub fn name(self) -> Result<String> {
        self.text(api::Node_GetName)
    }

    pub fn op(self) -> Result<String> {
        self.text(api::Node_GetOperatorType)
    }

    pub fn domain(self) -> Result<String> {
        self.text(api::Node_GetDomain)
    }

    /// The provider that has taken it. The name is empty if none has.
    pub fn provider(self) -> Result<String> {
        self.text(api::Node_GetEpName)
    }

    fn text(self, function: unsafe fn(Object, *mut Text) -> Status) -> Result<String> {
        // SAFETY: the node is live and owns the string, and the callers above name its properties.
        unsafe { Ok(text(get(function, self.0)?)) }
    }

    pub fn inputs(self) -> Result<Vec<Option<ValueInfo<'g>>>> {
        // SAFETY: the node is live.
        unsafe { values((api::Node_GetNumInputs, api::Node_GetInputs), self.0) }
    }

    pub fn outputs(self) -> Result<Vec<Option<ValueInfo<'g>>>> {
        // SAFETY: the node is live.
        unsafe { values((api::Node_GetNumOutputs, api::Node_GetOutputs), self.0) }
    }

    /// What its bodies read from the graph around it.
    pub fn captures(self) -> Result<Vec<ValueInfo<'g>>> {
        let functions: ListFunctions =
            (api::Node_GetNumImplicitInputs, api::Node_GetImplicitInputs);
        // SAFETY: the node is live.
        Ok(unsafe { values(functions, self.0) }?.into_iter().flatten().collect())
    }

    /// Its inputs and its captures.
    pub fn reads(self) -> Result<Vec<ValueInfo<'g>>> {
        Ok(self.inputs()?.into_iter().flatten().chain(self.captures()?).collect())
    }

    /// The values that it gives.
    pub fn writes(self) -> Result<Vec<ValueInfo<'g>>> {
        Ok(self.outputs()?.into_iter().flatten().collect())
    }

    /// Each body under the name of its attribute.
    pub fn bodies(self) -> Result<Vec<(String, Graph<'g>)>> {
        // SAFETY: the node is live and owns the names and the graphs, and both lists have that length.
        unsafe {
            let count = get(api::Node_GetNumSubgraphs, self.0)?;
            let (mut graphs, mut names) = (vec![ptr::null(); count], vec![ptr::null(); count]);
            if count > 0 {
                check(api::Node_GetSubgraphs(
                    self.0,
                    graphs.as_mut_ptr(),
                    count,
                    names.as_mut_ptr(),
                ))?;
            }
            Ok(names
                .into_iter()
                .zip(graphs)
                .map(|(name, it)| (text(name), Graph::new(it)))
                .collect())
        }
    }

    /// The attributes that are not bodies, with the defaults that ONNX Runtime has filled in.
    pub fn attributes(self) -> Result<Vec<(String, AttributeValue)>> {
        let mut attributes = Vec::new();
        // SAFETY: the node is live, and owns its attributes and their names.
        unsafe {
            for it in
                list(api::Node_GetAttributes, self.0, get(api::Node_GetNumAttributes, self.0)?)?
            {
                let name = text(get(api::OpAttr_GetName, it)?);
                let value = attribute(it)
                    .map_err(|error| error.context(format_args!("attribute `{name}`")))?;
                attributes.extend(value.map(|value| (name, value)));
            }
        }
        Ok(attributes)
    }
}

/// An attribute's value, or `None` for a graph.
///
/// # Safety
/// It is a live `OrtOpAttr`.
unsafe fn attribute(attribute: Object) -> Result<Option<AttributeValue>> {
    use bytemuck::pod_read_unaligned as number;
    // SAFETY: the caller answers for the attribute.
    let kind = unsafe { get(api::OpAttr_GetType, attribute) }?;
    // SAFETY: as above.
    let bytes = || unsafe { attribute_bytes(attribute, kind) };
    // These are the values of `OrtOpAttrType`.
    Ok(Some(match kind {
        1 => AttributeValue::Int(number(&bytes()?)),
        2 => AttributeValue::Ints(bytes()?.chunks_exact(8).map(number).collect()),
        3 => AttributeValue::Float(number(&bytes()?)),
        4 => AttributeValue::Floats(bytes()?.chunks_exact(4).map(number).collect()),
        5 => AttributeValue::Text(bytes()?),
        6 => {
            let bytes = bytes()?;
            let texts = bytes.split_inclusive(|&byte| byte == 0);
            AttributeValue::Texts(
                texts.map(|it| it.strip_suffix(&[0]).unwrap_or(it).into()).collect(),
            )
        }
        7 => return Ok(None),
        // SAFETY: the attribute is live, and the function gives a new tensor to its caller.
        8 => AttributeValue::Tensor(unsafe {
            Value::owned(get(api::OpAttr_GetTensorAttributeAsOrtValue, attribute)?)
        }),
        _ => bail!("its type is not understood"),
    }))
}

/// # Safety
/// It is a live `OrtOpAttr`.
unsafe fn attribute_bytes(attribute: Object, kind: c_int) -> Result<Vec<u8>> {
    let mut size = 0;
    // SAFETY: the first call has no room, so it only gives the size. The second has room for that,
    // and is aligned for any number.
    unsafe {
        let asked = check(api::ReadOpAttr(attribute, kind, ptr::null_mut(), 0, &raw mut size));
        if size == 0 {
            return asked.map(|()| Vec::new());
        }
        let mut words = vec![0u64; size.div_ceil(8)];
        check(api::ReadOpAttr(attribute, kind, words.as_mut_ptr().cast(), size, &raw mut size))?;
        Ok(bytemuck::cast_slice(&words)[..size].to_vec())
    }
}

impl<'g> ValueInfo<'g> {
    pub fn name(self) -> Result<String> {
        // SAFETY: it is live, and owns the string.
        unsafe { Ok(text(get(api::GetValueInfoName, self.0)?)) }
    }

    /// Whether it is an initialiser that no run can override.
    pub fn is_constant(self) -> Result<bool> {
        // SAFETY: it is live.
        unsafe { get(api::ValueInfo_IsConstantInitializer, self.0) }
    }

    /// The contents of an initialiser.
    pub fn contents(self) -> Result<Value<'g>> {
        // SAFETY: it is live, and its graph owns the tensor.
        unsafe { Value::borrowed(get(api::ValueInfo_GetInitializerValue, self.0)?) }
    }

    /// Its type, unless that is unknown or not a dense tensor's.
    pub fn tensor(self) -> Result<Option<TensorInfo>> {
        // SAFETY: it is live, and owns its type with all the parts of that.
        unsafe {
            let Some(ty) = get(api::GetValueInfoTypeInfo, self.0).ok().filter(|it| !it.is_null())
            else {
                return Ok(None);
            };
            if get(api::GetOnnxTypeFromTypeInfo, ty)? != DENSE_TENSOR {
                return Ok(None);
            }
            let info = get(api::CastTypeInfoToTensorInfo, ty)?;
            let rank = get(api::GetDimensionsCount, info)?;
            let names =
                list(api::GetSymbolicDimensions, info, rank)?.into_iter().map(|it| text(it));
            let dims = list(api::GetDimensions, info, rank)?.into_iter().zip(names).collect();
            let dims = api::TensorTypeAndShape_HasShape(info).then_some(dims);
            Ok(Some(TensorInfo { element_type: get(api::GetTensorElementType, info)?, dims }))
        }
    }
}

/// A value of `ONNXType`.
const DENSE_TENSOR: c_int = 1;
