//! The options that decide what engine a region becomes.

use std::str::FromStr;

use tenon_plugin_api::sdk::Config;
use tenon_plugin_api::{DType, Result, error};

/// The manifest's options, apart from the folders.
#[derive(Clone, Debug)]
pub struct Options {
    pub precision: Precision,
    /// Whether custom operators are taken whole, as plugins.
    pub plugins: bool,
    pub build: BuildOptions,
    /// CUDA's index of the GPU.
    pub device: i32,
    /// What an emitted project builds for, as 86 stands for 8.6. With none, it is the GPU present.
    pub compute_capabilities: Vec<i32>,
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
        let (plugins, device) = (config.option("plugins")?, config.option("device")?);
        let list: String = config.option("compute_capabilities")?;
        let listed = list.split([',', ' ']).filter(|item| !item.is_empty());
        let compute_capabilities = listed.map(compute_capability).collect::<Result<_>>()?;
        Ok(Self { precision, plugins, build, device, compute_capabilities })
    }
}

fn compute_capability(text: &str) -> Result<i32> {
    let number = |(major, minor): (&str, &str)| {
        let (major, minor) = (major.parse::<u8>().ok()?, minor.parse::<u8>().ok()?);
        (minor < 10).then(|| i32::from(major) * 10 + i32::from(minor))
    };
    let wrong = || error!("`{text}` is not a compute capability, such as 8.6");
    text.split_once('.').and_then(number).ok_or_else(wrong)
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
