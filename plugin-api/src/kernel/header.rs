//! Generates the C header of a plugin's operators.

use super::{AttrType, Declaration, Scalar};

/// The text of the C interface, which every generated header includes.
pub const ABI_HEADER: &str = include_str!("../../include/tenon_operator.h");
/// The name that [`ABI_HEADER`] is included by.
pub const ABI_HEADER_NAME: &str = "tenon_operator.h";

/// The words of C and C++ that an attribute may be named. Its field then ends in `_`.
const KEYWORDS: &str = "
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t
    char8_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum errno explicit
    export extern false float for friend goto if inline int linux long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
    stderr stdin stdout struct switch template this thread_local throw true try typedef typeid
    typename typeof union unix unsigned using virtual void volatile wchar_t while xor xor_eq";

/// A header for C and C++. For an operator whose symbol is `acme_scale` it has:
///
/// - `AcmeScaleAttributes` and `acme_scale_attributes(call)`, if the operator has attributes;
/// - `ACME_SCALE_EXPORT(.infer_outputs = …, .compute = …)`, which defines the entry point.
pub fn c_header<'a>(operators: impl IntoIterator<Item = &'a Declaration>) -> String {
    let sections: String = operators.into_iter().map(section).collect();
    format!(
        "/* Tenon generated this file from a plugin's manifest. */\n\
         #pragma once\n\n#include \"{ABI_HEADER_NAME}\"\n{sections}"
    )
}

fn section(operator: &Declaration) -> String {
    let Declaration { symbol, .. } = operator;
    let (name, signature) = (operator.qualified_name(), operator.signature());
    format!(
        "\n/* {name} */\nTENON_ENTRY_POINT const TenonOperator *{symbol}(void);\n\n{}\
         #define {}_EXPORT(...) \\\n    \
         TENON_EXPORT_OPERATOR({symbol}, \\\n        \"{signature}\", \\\n        __VA_ARGS__)\n",
        attributes(operator),
        symbol.to_uppercase(),
    )
}

fn attributes(Declaration { symbol, attributes, .. }: &Declaration) -> String {
    if attributes.is_empty() {
        return String::new();
    }
    let capitalised = symbol.split('_').flat_map(|word| {
        word.chars().take(1).map(|first| first.to_ascii_uppercase()).chain(word.chars().skip(1))
    });
    let name = format!("{}Attributes", capitalised.collect::<String>());
    let (mut fields, mut values) = (String::new(), String::new());
    for (index, (field, ty)) in attributes.iter().enumerate() {
        let (field_type, value) = reader(*ty, &format!("call->attributes[{index}]"));
        let suffix = if KEYWORDS.split_whitespace().any(|word| word == field) { "_" } else { "" };
        fields += &format!("    {field_type}{field}{suffix};\n");
        values += &format!("        {value},\n");
    }
    format!(
        "typedef struct {{\n{fields}}} {name};\n\n\
         static inline {name} {symbol}_attributes(const TenonCall *call) {{\n    \
         {name} attributes = {{\n{values}    }};\n    return attributes;\n}}\n\n"
    )
}

/// A field's type, and the expression that reads it from the `TenonAttribute` `from`.
fn reader(ty: AttrType, from: &str) -> (&'static str, String) {
    let (list, items) = match ty.scalar {
        Scalar::Float => ("TenonFloats ", format!("(const float *){from}.items")),
        Scalar::String => ("TenonStrings ", format!("(const char *const *){from}.items")),
        Scalar::Tensor => {
            return ("const TenonTensor *", format!("(const TenonTensor *){from}.items"));
        }
        _ => ("TenonInts ", format!("(const int64_t *){from}.items")),
    };
    match ty.scalar {
        _ if ty.is_list => (list, format!("{{{items}, {from}.count}}")),
        Scalar::Bool => ("bool ", format!("*{items} != 0")),
        Scalar::Int32 => ("int32_t ", format!("(int32_t)*{items}")),
        Scalar::Int64 => ("int64_t ", format!("*{items}")),
        Scalar::Float => ("float ", format!("*{items}")),
        Scalar::String | Scalar::Tensor => ("const char *", format!("*{items}")),
    }
}
