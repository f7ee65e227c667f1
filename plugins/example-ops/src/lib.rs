//! Example custom operators, which `manifests/example-ops.toml` declares.

mod channel_norm;
mod ge_glu;
mod rank_filter;

use tenon_plugin_api::export_operator;
use tenon_plugin_api::kernel::raw;

export_operator!(tenon_example_channel_norm, channel_norm::ChannelNorm);
export_operator!(tenon_example_ge_glu, ge_glu::GeGlu);
export_operator!(tenon_example_rank_filter, rank_filter::RankFilter);

/// Exports the operator in `c/polynomial.c`. A plugin that is all C needs no such step.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn tenon_example_polynomial() -> *const raw::Operator {
    unsafe extern "C" {
        safe fn polynomial_in_c() -> *const raw::Operator;
    }
    polynomial_in_c()
}
