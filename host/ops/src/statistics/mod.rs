//! Losses and counts.

mod loss;
mod ngrams;
