//! Where TensorRT, the CUDA runtime and CMake are.

use std::env::consts::ARCH;
use std::path::{self, Path, PathBuf};

use tenon_plugin_api::sdk::Config;
use tenon_plugin_api::{Result, ensure, error};

/// Where NVIDIA's packages and containers put TensorRT, and where its archive is often unpacked.
const SYSTEM_TENSORRT: &[&str] = &["/usr", "/usr/local", "/usr/local/tensorrt", "/opt/tensorrt"];
/// Where NVIDIA's installer puts CUDA, and where Debian does.
const SYSTEM_CUDA: &[&str] = &["/usr/local/cuda", "/usr"];

/// The folders that the options name, or else those of `tenon setup`, or else the system's. They
/// may not exist.
pub struct Installation {
    pub tensorrt: Package,
    pub cuda: Package,
    pub cmake: PathBuf,
    /// For the compiled bridge.
    pub cache: PathBuf,
}

/// A folder with `include/`, and `lib/` or `lib64/`. Either may have a folder for the architecture.
#[derive(Clone)]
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
        let locate = |package: Package, system: &[&str]| -> Result<Package> {
            Ok(match config.option::<String>(package.option)?.as_str() {
                "" => package.or_first_of(system),
                chosen => Package { root: path::absolute(chosen)?, ..package },
            })
        };
        let cmake = Some(runtime.join("bin/cmake")).filter(|path| path.exists());
        Ok(Self {
            tensorrt: locate(Package::tensorrt(runtime.join("tensorrt")), SYSTEM_TENSORRT)?,
            cuda: locate(Package::cuda(runtime.join("cuda")), SYSTEM_CUDA)?,
            cmake: cmake.unwrap_or("cmake".into()),
            cache: config.cache_dir().into(),
        })
    }
}

impl Package {
    fn tensorrt(root: PathBuf) -> Self {
        let libraries = &[
            "libtensorrt_rtx.so",
            "libtensorrt_rtx.so.1",
            "libnvinfer.so",
            "libnvinfer.so.11",
            "libnvinfer.so.10",
        ];
        Self { root, option: "root", header: "NvInfer.h", libraries }
    }

    fn cuda(root: PathBuf) -> Self {
        let libraries = &["libcudart.so", "libcudart.so.13", "libcudart.so.12"];
        Self { root, option: "cuda_root", header: "cuda_runtime_api.h", libraries }
    }

    /// Itself, unless its folder is missing and one of these has the whole package.
    fn or_first_of(self, roots: &[impl AsRef<Path>]) -> Self {
        let others = roots.iter().map(|root| Self { root: root.as_ref().into(), ..self.clone() });
        let found = others.filter(|_| !self.root.exists()).find(|other| other.library().is_ok());
        found.unwrap_or(self)
    }

    /// The folder that has the headers, if any does.
    pub fn include(&self) -> PathBuf {
        let [plain, specific] = self.folders("include");
        if specific.join(self.header).is_file() { specific } else { plain }
    }

    /// The library, if both it and the headers are there.
    pub fn library(&self) -> Result<PathBuf> {
        let missing = |file: &str, folder: &Path| {
            let (folder, option) = (folder.display(), self.option);
            error!(
                "{file} is not in {folder}: run `tenon setup tensorrt`, or set the option `{option}`"
            )
        };
        let in_folder = |folder: PathBuf| self.libraries.iter().map(move |name| folder.join(name));
        let folders = self.folders("lib").into_iter().chain([self.root.join("lib64")]);
        let library = folders.flat_map(in_folder).find(|path| path.is_file());
        let library = library.ok_or_else(|| missing(self.libraries[0], &self.root.join("lib")))?;
        let include = self.include();
        ensure!(include.join(self.header).is_file(), "{}", missing(self.header, &include));
        Ok(library)
    }

    fn folders(&self, name: &str) -> [PathBuf; 2] {
        [self.root.join(name), self.root.join(name).join(format!("{ARCH}-linux-gnu"))]
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_system_package_with_headers_is_found_unless_setup_has_installed_one() {
        let folder = tempfile::tempdir().unwrap();
        let roots = ["no-headers", "usr"].map(|name| folder.path().join(name));
        let library = roots[1].join(format!("lib/{ARCH}-linux-gnu/libnvinfer.so.10"));
        let header = roots[1].join(format!("include/{ARCH}-linux-gnu/NvInfer.h"));
        for file in [&roots[0].join("lib/libnvinfer.so"), &library, &header] {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let found = Package::tensorrt(folder.path().join("missing")).or_first_of(&roots);
        assert_eq!(
            (found.library().unwrap(), found.include().join("NvInfer.h")),
            (library, header)
        );
        assert_eq!(Package::tensorrt(folder.path().into()).or_first_of(&roots).root, folder.path());
    }
}
