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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn an_optional_is_its_contents_or_nothing() {
        let x = [counting(&[2])];
        assert_eq!(newest("OptionalGetElement", &[newest("Optional", &x)]), x[0]);
        assert_eq!(newest("OptionalHasElement", &x).bytes(), [1]);
        assert_eq!(newest("OptionalHasElement", &[]).bytes(), [0]);
        assert_refused(onnx("OptionalGetElement", 18, Attrs::new(), &[]), "the optional is empty");
    }
}
