//! Operators on optionals.

use crate::framework::prelude::*;

onnx_ops! {
    "Optional" => |cx| Ok(cx.item(0).clone()),
    "OptionalHasElement" => |cx| {
        let full = *cx.item(0) != Item::None;
        Ok(cx.constant(scalar(full.into(), DType::BOOL)?))
    },
    "OptionalGetElement" => |cx| match cx.item(0) {
        Item::None => bail!("the optional is empty"),
        contents => Ok(contents.clone()),
    },
}
