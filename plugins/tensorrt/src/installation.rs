//! Where TensorRT, the CUDA runtime and CMake are.

use std::path::{self, Path, PathBuf};

use tenon_plugin_api::sdk::Config;
use tenon_plugin_api::{Result, ensure, error};

/// Where NVIDIA's own installer puts CUDA.
const SYSTEM_CUDA: &str = "/usr/local/cuda";

/// The folders that the options name, or else those of `tenon setup`. They may not exist.
pub struct Installation {
    pub tensorrt: Package,
    pub cuda: Package,
    pub cmake: PathBuf,
    /// For the compiled bridge and the engines.
    pub cache: PathBuf,
}

/// A folder with `include/`, and `lib/` or `lib64/`.
pub struct Package {
    pub root: PathBuf,
    /// The option that moves it.
    option: &'static str,
    header: &'static str,
    /// The names that its library may have, as in `CMakeLists.txt`.
    libraries: &'static [&'static str],
}

impl Installation {
    pub fn new(config: Config) -> Result<Self> {
        let runtime = path::absolute(config.runtime_dir())?;
        let installed_or = |path: &str, otherwise: &str| {
            Some(runtime.join(path)).filter(|path| path.exists()).unwrap_or(otherwise.into())
        };
        let root = |option: &str, default: PathBuf| -> Result<PathBuf> {
            let chosen: String = config.option(option)?;
            Ok(if chosen.is_empty() { default } else { path::absolute(chosen)? })
        };
        Ok(Self {
            tensorrt: Package {
                root: root("root", runtime.join("tensorrt"))?,
                option: "root",
                header: "NvInfer.h",
                libraries: &[
                    "libtensorrt_rtx.so",
                    "libtensorrt_rtx.so.1",
                    "libnvinfer.so",
                    "libnvinfer.so.11",
                ],
            },
            cuda: Package {
                root: root("cuda_root", installed_or("cuda", SYSTEM_CUDA))?,
                option: "cuda_root",
                header: "cuda_runtime_api.h",
                libraries: &["libcudart.so", "libcudart.so.13", "libcudart.so.12"],
            },
            cmake: installed_or("bin/cmake", "cmake"),
            cache: config.cache_dir().into(),
        })
    }
}

impl Package {
    pub fn include(&self) -> PathBuf {
        self.root.join("include")
    }

    /// The library, if both it and the headers are there.
    pub fn library(&self) -> Result<PathBuf> {
        let missing = |file: &str, folder: &Path| {
            let (folder, option) = (folder.display(), self.option);
            error!(
                "{file} is not in {folder}: run `tenon setup tensorrt`, or set the option `{option}`"
            )
        };
        let in_folder =
            |folder| self.libraries.iter().map(move |name| self.root.join(folder).join(name));
        let library = ["lib", "lib64"].into_iter().flat_map(in_folder).find(|path| path.is_file());
        let library = library.ok_or_else(|| missing(self.libraries[0], &self.root.join("lib")))?;
        let include = self.include();
        ensure!(include.join(self.header).is_file(), "{}", missing(self.header, &include));
        Ok(library)
    }
}
