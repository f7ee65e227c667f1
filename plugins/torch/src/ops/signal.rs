//! Fourier transforms.

use tenon_kit::python::rules::{plain, require_elements};
use tenon_kit::python::{Script, Types};
use tenon_plugin_api::ops::DFT;
use tenon_plugin_api::register;
use tenon_plugin_api::sdk::Node;

register!(Script, plain(Types::WIDE_FLOATS, dft).check(require_elements));

fn dft(op: &DFT, node: Node) -> String {
    let is_real = node.input(0).pin(node.input(0).rank() - 1) == 1;
    let signal = if is_real { "$0[..., 0]" } else { "torch.complex($0[..., 0], $0[..., 1])" };
    let call = |name| format!("torch.fft.{name}({signal}, {}, dim={})", op.dft_length, op.axis);
    match (op.inverse, op.onesided) {
        (true, true) => format!("{}.unsqueeze(-1)", call("irfft")),
        (true, false) => format!("torch.view_as_real({}.resolve_conj())", call("ifft")),
        (false, true) => format!("torch.view_as_real({})", call("rfft")),
        (false, false) => format!("torch.view_as_real({})", call("fft")),
    }
}
