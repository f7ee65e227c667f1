//! An input as rows of features, and the shapes of what is predicted from it.

use tenon_plugin_api::kernel::{Input, Spec};
use tenon_plugin_api::{DType, Result, bail, ensure, f16};

use crate::number::Number;

/// The size of an input. One with a single axis is a single row.
#[derive(Clone, Copy)]
pub struct BatchShape {
    pub rows: usize,
    pub features: usize,
}

impl BatchShape {
    pub fn of(input: &Spec) -> Result<Self> {
        match input.shape[..] {
            [features] => Ok(Self { rows: 1, features }),
            [rows, features] => Ok(Self { rows, features }),
            _ => bail!("the input has the shape {:?}, and must have one or two axes", input.shape),
        }
    }

    /// The size of an input that must have exactly `features` features.
    pub fn with_features(input: &Spec, features: usize) -> Result<Self> {
        let shape = Self::of(input)?;
        let found = shape.features;
        ensure!(found == features, "the input has {found} features, and the model has {features}");
        Ok(shape)
    }

    /// Makes `output` a matrix with `columns` scores for each row.
    pub fn infer_scores(self, output: &mut Spec, dtype: DType, columns: usize) -> Result<()> {
        let rows = self.rows;
        let bytes = rows.checked_mul(columns).and_then(|count| count.checked_mul(dtype.size()));
        ensure!(bytes.is_some(), "{rows} rows of {columns} scores are too many");
        output.dtype = dtype;
        output.shape = vec![rows, columns];
        Ok(())
    }

    /// Makes `outputs` a label and `columns` scores for each row.
    pub fn infer_labels_and_scores(self, outputs: &mut [Spec], columns: usize) -> Result<()> {
        outputs[0].dtype = DType::I64;
        outputs[0].shape = vec![self.rows];
        self.infer_scores(&mut outputs[1], DType::F32, columns)
    }
}

/// Checks that the list `name` has one value for each feature along the input's last axis, or one
/// for them all.
pub fn check_per_feature<T>(name: &str, values: &[T], input: &Spec) -> Result<()> {
    let Some(&features) = input.shape.last() else { bail!("the input must have an axis") };
    let count = values.len();
    ensure!(
        count == 1 || (count == features && count > 0),
        "`{name}` has {count} values, and needs one, or one for each of {features} features"
    );
    Ok(())
}

/// Features in their own element type.
#[derive(Clone, Copy)]
pub enum Features<'a> {
    F16(&'a [f16]),
    F32(&'a [f32]),
    F64(&'a [f64]),
    I32(&'a [i32]),
    I64(&'a [i64]),
}

/// The rows of an input.
pub struct Batch<'a> {
    pub shape: BatchShape,
    elements: Features<'a>,
}

impl<'a> Batch<'a> {
    pub fn of(input: &Input<'a>) -> Result<Self> {
        let elements = match input.dtype {
            DType::F16 => Features::F16(input.as_slice()?),
            DType::F64 => Features::F64(input.as_slice()?),
            DType::I32 => Features::I32(input.as_slice()?),
            DType::I64 => Features::I64(input.as_slice()?),
            _ => Features::F32(input.as_slice()?),
        };
        Ok(Self { shape: BatchShape::of(input)?, elements })
    }

    pub fn row(&self, row: usize) -> Features<'a> {
        let range = row * self.shape.features..(row + 1) * self.shape.features;
        match self.elements {
            Features::F16(all) => Features::F16(&all[range]),
            Features::F32(all) => Features::F32(&all[range]),
            Features::F64(all) => Features::F64(&all[range]),
            Features::I32(all) => Features::I32(&all[range]),
            Features::I64(all) => Features::I64(&all[range]),
        }
    }

    /// A row as `f32`. One of another type is converted in `buffer`.
    pub fn row_as_f32<'b>(&'b self, row: usize, buffer: &'b mut Vec<f32>) -> &'b [f32] {
        fn convert<'b, T: Number>(row: &[T], buffer: &'b mut Vec<f32>) -> &'b [f32] {
            buffer.clear();
            buffer.extend(row.iter().map(|value| value.to_f32()));
            buffer
        }
        match self.row(row) {
            Features::F32(row) => row,
            Features::F16(row) => convert(row, buffer),
            Features::F64(row) => convert(row, buffer),
            Features::I32(row) => convert(row, buffer),
            Features::I64(row) => convert(row, buffer),
        }
    }
}
