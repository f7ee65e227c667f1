//! Writes a network's calls as the words that `bridge.cpp` reads, and hashes them.

use tenon_plugin_api::sdk::Blob;

use crate::network::{Argument, Call};

/// The word for an operand that is left out.
const ABSENT: i64 = -1;
/// The word before weights.
const WEIGHTS: i64 = -2;
/// The word before a tensor of sizes.
const COMPUTED: i64 = -3;

/// The calls, and the weights whose addresses are among them.
#[derive(Default)]
pub struct Encoded {
    words: Vec<i64>,
    weights: Vec<Blob>,
    hasher: blake3::Hasher,
}

impl Encoded {
    pub fn new<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        let mut encoded = Self::default();
        for call in calls {
            encoded.argument(&call.function.into());
            call.arguments.iter().for_each(|argument| encoded.argument(argument));
        }
        encoded
    }

    pub fn words(&self) -> &[i64] {
        &self.words
    }

    /// A hash of the layers and the contents of their weights.
    pub fn digest(&self) -> blake3::Hash {
        self.hasher.finalize()
    }

    fn argument(&mut self, argument: &Argument) {
        match argument {
            Argument::Flag(flag) => self.word((*flag).into()),
            Argument::Integer(number) => self.word(*number),
            Argument::Real(number) => self.word(number.to_bits().into()),
            Argument::Member { value, .. } => self.word((*value).into()),
            Argument::Text(text) => self.list(text.bytes().map(i64::from)),
            Argument::Shape(sizes) => self.list(sizes.iter().copied()),
            Argument::Fields(fields) => fields.iter().for_each(|field| self.argument(field)),
            Argument::Tensor(tensor) => self.word(tensor.index as i64),
            Argument::Computed(sizes) => {
                self.word(COMPUTED);
                self.word(sizes.index as i64);
            }
            Argument::Absent => self.word(ABSENT),
            Argument::Tensors(tensors) => self.list(tensors.iter().map(|x| x.index as i64)),
            Argument::Weights { dtype, weights } => {
                let bytes = weights.bytes();
                self.word(WEIGHTS);
                self.argument(dtype);
                self.words.push(bytes.as_ptr().expose_provenance() as i64);
                self.word(weights.count() as i64);
                self.hasher.update(&bytes);
                self.weights.push(bytes);
            }
        }
    }

    fn list(&mut self, words: impl ExactSizeIterator<Item = i64>) {
        self.word(words.len() as i64);
        words.for_each(|word| self.word(word));
    }

    fn word(&mut self, word: i64) {
        self.words.push(word);
        self.hasher.update(&word.to_le_bytes());
    }
}
