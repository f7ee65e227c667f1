//! The options that decide what engine a region becomes.

use std::str::FromStr;

use tenon_plugin_api::sdk::Config;
use tenon_plugin_api::{DType, Result};

/// The manifest's options, apart from the folders.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub precision: Precision,
    /// Whether custom operators are taken whole, as plugins.
    pub plugins: bool,
    pub build: BuildOptions,
}

/// The struct of this name in `network.hpp`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct BuildOptions {
    pub tf32: bool,
    pub workspace_bytes: usize,
    pub optimization_level: i32,
}

/// What convolutions and matrix products of f32 tensors are computed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    Tf32,
    F16,
    Bf16,
}

impl Options {
    pub fn new(config: Config) -> Result<Self> {
        let precision = config.option("precision")?;
        let build = BuildOptions {
            tf32: precision == Precision::Tf32,
            workspace_bytes: config.option::<usize>("workspace_mib")?.saturating_mul(1 << 20),
            optimization_level: config.option("opt_level")?,
        };
        Ok(Self { precision, plugins: config.option("plugins")?, build })
    }
}

impl Precision {
    /// The type of a product's operands and result.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Tf32 => DType::F32,
            Self::F16 => DType::F16,
            Self::Bf16 => DType::BF16,
        }
    }
}

impl FromStr for Precision {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "f32" => Ok(Self::F32),
            "tf32" => Ok(Self::Tf32),
            "f16" => Ok(Self::F16),
            "bf16" => Ok(Self::Bf16),
            _ => Err(()),
        }
    }
}
