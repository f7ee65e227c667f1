//! Opsets 1 to 6. A node of theirs gets the operands and attributes that mean the same in opset 7.

use tenon_ir::{Attr, ValueId};
use tenon_plugin_api::{Result, bail, ensure, error};

use super::{Item, Lowering, shape};

/// The first opset that operators' own lowerings are written for.
pub(super) const EARLY_OPSETS_END: u32 = 7;

/// ONNX's names for element types, each at its code less one.
const TYPE_NAMES: [&str; 13] = [
    "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING", "BOOL", "FLOAT16",
    "DOUBLE", "UINT32", "UINT64",
];

/// Changes the node's attributes, and gives its operands.
pub(super) fn adapt(cx: &mut Lowering, op: &str, mut inputs: Vec<Item>) -> Result<Vec<Item>> {
    match (op, cx.opset) {
        ("Add" | "Sub" | "Mul" | "Div" | "Pow", _)
        | ("And" | "Or" | "Xor" | "Equal" | "Greater" | "Less", _) => {
            cx.ignore_attr("broadcast");
            if let Some(axis) = cx.optional_attr("axis")? {
                let operand = aligned(cx, axis)?;
                inputs[1] = Item::Tensor(operand);
            }
        }
        ("PRelu", _) => {
            let (x, slope) = (cx.input(0)?, cx.input(1)?);
            if cx.rank(slope) == 1 && cx.rank(x) > 2 {
                inputs[1] = Item::Tensor(aligned(cx, 1)?);
            }
        }
        // Only the node's outputs say whether it trains, as in later opsets.
        ("BatchNormalization" | "Dropout", _) => cx.ignore_attr("is_test"),
        ("Gemm", _) => cx.ignore_attr("broadcast"),
        ("RNN" | "GRU" | "LSTM", _) => cx.ignore_attr("output_sequence"),
        ("Cast", ..6) => {
            let code = match cx.required_attr("to")? {
                Attr::Text(name) => {
                    let index =
                        TYPE_NAMES.iter().position(|known| known.eq_ignore_ascii_case(&name));
                    Attr::Int(1 + index.ok_or_else(|| error!("type `{name}` is not known"))? as i64)
                }
                code => code,
            };
            cx.set_attr("to", code);
        }
        ("Concat", ..4) => set_default(cx, "axis", Attr::Int(1))?,
        ("Selu", ..6) => {
            set_default(cx, "alpha", Attr::Float(1.6732))?;
            set_default(cx, "gamma", Attr::Float(1.0507))?;
        }
        ("LpPool" | "GlobalLpPool", 1) => {
            let p = cx.attr("p", 2f32)?;
            ensure!(p.fract() == 0., "p must be a whole number, not {p}");
            cx.set_attr("p", p as i64);
        }
        ("Pad", 1) => {
            let pads: Vec<i64> = cx.required_attr("paddings")?;
            cx.set_attr("pads", pads);
        }
        ("Reshape", ..5) => {
            let shape: Vec<i64> = cx.required_attr("shape")?;
            inputs.push(Item::Tensor(cx.tensor(&[shape.len()], &shape)?));
        }
        ("Split", 1) if inputs.len() == 2 => {
            let lengths = cx.input(1).and_then(|lengths| cx.known(lengths))?;
            cx.set_attr("split", super::elements::<i64>(&lengths));
            inputs.pop();
        }
        ("Tile", ..6) => {
            let (x, tiles, axis) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
            let mut repeats = vec![1; cx.rank(x)];
            let axis = shape::axis(cx.known_number(axis)? as i64, repeats.len())?;
            repeats[axis] = cx.known_number(tiles)? as i64;
            inputs = vec![Item::Tensor(x), Item::Tensor(cx.tensor(&[repeats.len()], &repeats)?)];
        }
        ("Upsample", _) => {
            let (height, width) =
                (cx.required_attr("height_scale")?, cx.required_attr("width_scale")?);
            cx.set_attr("scales", vec![1f32, 1., height, width]);
            let mode = cx.attr("mode", String::from("nearest"))?;
            cx.set_attr("mode", mode.replace("bilinear", "linear"));
        }
        _ => {}
    }
    Ok(inputs)
}

fn set_default(cx: &mut Lowering, name: &str, default: Attr) -> Result<()> {
    let value = cx.attr(name, default)?;
    cx.set_attr(name, value);
    Ok(())
}

/// The second operand, shaped so that its first axis meets this axis of the first operand.
fn aligned(cx: &mut Lowering, axis: i64) -> Result<ValueId> {
    let (a, b) = (cx.input(0)?, cx.input(1)?);
    if cx.graph.is_single(b) {
        return cx.reshape(b, []);
    }
    let (mut shape, rank) = (cx.sizes(b), cx.rank(a));
    let Some(trailing) = (rank - shape::axis(axis, rank)?).checked_sub(shape.len()) else {
        bail!("{} does not fit {} from axis {axis} on", cx.ty(b), cx.ty(a));
    };
    shape.resize(shape.len() + trailing, 1.into());
    cx.reshape(b, shape)
}

#[cfg(test)]
mod tests {
    use tenon_ir::{Attrs, DType};

    use super::super::testing::*;
    use super::*;

    #[test]
    fn an_axis_says_where_the_second_operand_starts() {
        let (x, row) = (counting(&[1, 2, 2]), vector(&[10f32, 20.]));
        let attrs = Attrs::new().with("broadcast", true).with("axis", 1_i64);
        let y = onnx("Add", 6, attrs, &[x.clone(), row.clone()]).unwrap();
        assert_eq!(y, tensor(&[1, 2, 2], &[10f32, 11., 22., 23.]));
        let y = onnx("Add", 6, Attrs::new().with("broadcast", true), &[x, row]).unwrap();
        assert_eq!(y, tensor(&[1, 2, 2], &[10f32, 21., 12., 23.]));
    }

    #[test]
    fn a_slope_belongs_to_a_channel() {
        let inputs = [tensor(&[1, 2, 2], &[-1f32; 4]), vector(&[2f32, 3.])];
        let y = onnx("PRelu", 6, Attrs::new(), &inputs).unwrap();
        assert_eq!(y, tensor(&[1, 2, 2], &[-2f32, -2., -3., -3.]));
    }

    #[test]
    fn the_first_forms_of_attributes_are_read() {
        let x = || tensor(&[1, 1, 1, 2], &[1f32, 2.]);
        let run = |op, attrs, inputs: &[_]| onnx(op, 1, attrs, inputs).unwrap();
        let with = |name, attr| Attrs::new().with(name, attr);
        assert_eq!(run("Cast", with("to", Attr::Text("INT32".into())), &[x()]).dtype(), DType::I32);
        assert_eq!(run("Concat", Attrs::new(), &[x(), x()]).shape(), [1, 2, 1, 2]);
        assert_eq!(
            run("Reshape", with("shape", Attr::Ints(vec![-1])), &[x()]),
            vector(&[1f32, 2.])
        );
        let padded = run("Pad", with("paddings", Attr::Ints(vec![1, 0])), &[vector(&[5f32])]);
        assert_eq!(padded, vector(&[0f32, 5.]));
        let tiled = run("Tile", Attrs::new(), &[x(), tensor(&[], &[2f32]), tensor(&[], &[3f32])]);
        assert_eq!(tiled, tensor(&[1, 1, 1, 4], &[1f32, 2., 1., 2.]));
        let scales = Attrs::new().with("height_scale", 1f32).with("width_scale", 2f32);
        assert_eq!(run("Upsample", scales, &[x()]), tensor(&[1, 1, 1, 4], &[1f32, 1., 2., 2.]));
    }
}
