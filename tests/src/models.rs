//! Models for tests: small ones from text, and the zoo's.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use assert_cmd::Command;
use tenon::Graph;

use crate::{repository, tenon_binary};

/// A model in opset 17, from the text form of its inputs and its body.
#[track_caller]
pub fn model(inputs: &str, body: &str) -> Graph {
    tenon_ir::text::parse(&format!("tenon 1 graph({inputs}) opset 17 {{ {body} }}")).unwrap()
}

/// The folder of one of the zoo's models, which is made on first use. The zoo is in `TENON_ZOO`,
/// or else in Cargo's target folder.
pub fn zoo_model(name: &str) -> PathBuf {
    static MAKING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
    let in_target = || tenon_binary().ancestors().nth(2).unwrap().join("zoo");
    let zoo = std::env::var_os("TENON_ZOO").map_or_else(in_target, PathBuf::from);
    if !zoo.join(name).join("expected.npz").exists() {
        Command::new(repository().join("scripts/make-zoo")).arg(&zoo).arg(name).assert().success();
    }
    zoo.join(name)
}
