//! Names the chains of oneDNN's functions that stand for something else, so that the model's code
//! says what it means.

use tenon_kit::source::Language::Cpp;
use tenon_kit::source::Source;

use super::expression;
use crate::lower::attention::{INFINITY_IF_POSITIVE, IS_ZERO, ZERO_IF_MINUS_INFINITY};
use crate::lower::nan::{EXACT_RELU, NAN_OR_ZERO};
use crate::lower::pooling::MARK_EXTREMES;
use crate::program::{Eltwise, PostOp};

/// A function that gives a chain of post-ops.
pub struct Idiom {
    pub name: &'static str,
    meaning: &'static str,
    pub chain: &'static [Eltwise],
}

/// One whose chain starts with another's comes first.
pub const IDIOMS: [Idiom; 7] = [
    Idiom {
        name: "then_relu",
        meaning: "A Relu that keeps NaN, which oneDNN's own turns into 0. It is an Elu of scale 0, \
                  and then `+ 0` to turn its -0 into 0.",
        chain: &EXACT_RELU,
    },
    Idiom {
        name: "then_positive_part",
        meaning: "A Relu that keeps NaN, and gives -0 for a negative number.",
        chain: &[EXACT_RELU[0]],
    },
    Idiom {
        name: "then_nan_or_zero",
        meaning: "NaN for NaN, and 0 for all else. Adding this puts back the NaNs that oneDNN drops.",
        chain: &NAN_OR_ZERO,
    },
    Idiom {
        name: "then_mark_extremes",
        meaning: "NaN for NaN, 0 for minus infinity, and a huge number for all else. oneDNN's \
                  max pool skips the first two, and these marks put them back.",
        chain: &MARK_EXTREMES,
    },
    Idiom {
        name: "then_infinity_if_positive",
        meaning: "Infinity for a positive number, and 0 for all else: the bound that a mask clamps to.",
        chain: &INFINITY_IF_POSITIVE,
    },
    Idiom {
        name: "then_zero_if_minus_infinity",
        meaning: "0 for minus infinity, and above 1e-9 for all else.",
        chain: &ZERO_IF_MINUS_INFINITY,
    },
    Idiom { name: "then_is_zero", meaning: "1 for 0, and 0 from 1e-9 on.", chain: &IS_ZERO },
];

/// The position of the idiom that some post-ops start with.
pub fn leading(post_ops: &[PostOp]) -> Option<usize> {
    let chain = |idiom: &Idiom| Vec::from_iter(idiom.chain.iter().copied().map(PostOp::Eltwise));
    IDIOMS.iter().position(|idiom| post_ops.starts_with(&chain(idiom)))
}

/// The functions for the idioms at these positions, each followed by an empty line.
pub fn definitions(used: impl IntoIterator<Item = usize>) -> String {
    let define = |index: usize| {
        let Idiom { name, meaning, chain } = IDIOMS[index];
        let chain = chain.iter().map(|it| format!("then({})", expression::function(it)));
        let mut source = Source::new(Cpp);
        meaning.split_inclusive(". ").for_each(|sentence| source.comment(sentence.trim_end()));
        source.open(format_args!("inline PostOps {name}()"));
        source.line(format_args!("return {{{}}};", Vec::from_iter(chain).join(", ")));
        source.close();
        format!("{}\n", source.text())
    };
    used.into_iter().map(define).collect()
}
