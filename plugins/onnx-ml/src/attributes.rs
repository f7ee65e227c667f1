//! Reads attributes, with errors that name them.

use tenon_plugin_api::attrs::AttrValue;
use tenon_plugin_api::kernel::TensorAttr;
use tenon_plugin_api::{Attrs, Result, ensure, error};

use crate::number::{Number, with_type};

/// Checks that the list `name` has `count` items, one for each `unit`.
pub fn check_length<T>(name: &str, items: &[T], count: usize, unit: &str) -> Result<()> {
    let found = items.len();
    ensure!(found == count, "`{name}` has {found} values, and needs {count}: one for each {unit}");
    Ok(())
}

/// A list with one item for each `unit`, of which there are `count`.
pub fn list<T>(attrs: &Attrs, name: &str, count: usize, unit: &str) -> Result<Vec<T>>
where
    Vec<T>: AttrValue,
{
    let items: Vec<T> = attrs.require(name)?;
    check_length(name, &items, count, unit)?;
    Ok(items)
}

/// Like [`list`], with zeros if the node leaves it out. The caller has bounded `count`.
pub fn list_or_zeros<T>(attrs: &Attrs, name: &str, count: usize, unit: &str) -> Result<Vec<T>>
where
    T: Clone + Default,
    Vec<T>: AttrValue,
{
    let items: Vec<T> = attrs.require(name)?;
    if items.is_empty() {
        return Ok(vec![T::default(); count]);
    }
    check_length(name, &items, count, unit)?;
    Ok(items)
}

/// The elements of a tensor of floats.
pub fn tensor(attrs: &Attrs, name: &str) -> Result<Vec<f64>> {
    let attribute: TensorAttr = attrs.require(name)?;
    let tensor = attribute.tensor();
    ensure!(tensor.dtype.is_float(), "`{name}` holds {}, not floats", tensor.dtype);
    with_type!(tensor.dtype, T => {
        Ok(tensor.as_slice::<T>()?.iter().map(|element| element.to_f64()).collect())
    })
}

/// The list `name`, or the tensor `name_as_tensor` that may stand in for it.
pub fn list_or_tensor(attrs: &Attrs, name: &str) -> Result<Vec<f64>> {
    let listed: Vec<f32> = attrs.require(name)?;
    let precise = tensor(attrs, &format!("{name}_as_tensor"))?;
    if listed.is_empty() {
        return Ok(precise);
    }
    ensure!(precise.is_empty(), "both `{name}` and `{name}_as_tensor` are given");
    Ok(listed.into_iter().map(f64::from).collect())
}

/// The integer labels of a classifier, which are in the list `name`.
pub fn class_labels(attrs: &Attrs, name: &str) -> Result<Vec<i64>> {
    ensure!(
        attrs.require::<Vec<String>>("classlabels_strings")?.is_empty(),
        "`classlabels_strings` needs a tensor of strings, which Tenon does not have: train the \
         model on integer labels"
    );
    let labels: Vec<i64> = attrs.require(name)?;
    ensure!(!labels.is_empty(), "`{name}` is empty, so there are no classes");
    Ok(labels)
}

/// The choice that the string attribute `name` spells.
pub fn choice<T: Copy>(attrs: &Attrs, name: &str, choices: &[(&str, T)]) -> Result<T> {
    choice_by_name(name, &attrs.require::<String>(name)?, choices)
}

/// The choice that `text`, a value of the attribute `name`, spells.
pub fn choice_by_name<T: Copy>(name: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(spelling, _)| *spelling == text);
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let spellings = Vec::from_iter(choices.iter().map(|&(spelling, _)| spelling));
        error!("`{name}` has `{text}`, which is not one of {}", spellings.join(", "))
    })
}

/// The choice whose position is the integer attribute `name`.
pub fn choice_by_code<T: Copy>(attrs: &Attrs, name: &str, choices: &[(&str, T)]) -> Result<T> {
    Ok(choices[index(name, attrs.require(name)?, choices.len())?].1)
}

/// A value of the attribute `name` as an index below `count`.
pub fn index(name: &str, value: i64, count: usize) -> Result<usize> {
    let index = usize::try_from(value).ok().filter(|&index| index < count);
    index.ok_or_else(|| error!("`{name}` has {value}, which is not in the range 0..{count}"))
}
