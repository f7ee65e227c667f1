//! Sequences and optionals. Their structure is known when a graph is specialised, so lowering
//! takes them apart, and backends see only tensors.

mod optional;
mod sequence;
