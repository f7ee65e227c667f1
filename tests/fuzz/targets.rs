//! For each parser: its first inputs, how they are damaged, and how one is tried.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use tenon::Choices;
use tenon_formats::{Model, open_model, read_npz};
use tenon_manager::{Home, Need, Registry, Services};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{bundled_registry, mutate, repository, tenon_binary};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{impostor, protobuf};

const MAX_SEED_BYTES: usize = 20_000;
static REGISTRY: LazyLock<Registry> = LazyLock::new(bundled_registry);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Target {
    /// The importer
    Onnx,
    /// The text form
    Text,
    /// Bundles, with their checksums mended
    Bundle,
    /// Packs and their manifests
    Pack,
    /// The replies of isolated plugins and of Python workers
    Worker,
}

impl Target {
    pub fn seeds(self, cases: &Path) -> Vec<Vec<u8>> {
        let mut cases: Vec<_> = fs::read_dir(cases).unwrap().map(|it| it.unwrap().path()).collect();
        cases.sort();
        let models = cases.iter().map(|case| case.join("model.onnx"));
        let text = |path| Some(open_model(path).ok()?.to_string().into_bytes());
        let mut seeds: Vec<_> = match self {
            Self::Onnx => models.filter_map(|path| fs::read(path).ok()).collect(),
            Self::Text => models.filter_map(text).chain(normal_forms(&cases)).collect(),
            Self::Bundle => cases.iter().step_by(7).filter_map(|case| bundle(case)).collect(),
            Self::Pack => packs(),
            Self::Worker => vec![vec![]],
        };
        seeds.retain(|seed| seed.len() < MAX_SEED_BYTES);
        tenon_manager::set_program(match self {
            Self::Worker => std::env::current_exe().unwrap(),
            _ => tenon_binary().into(),
        });
        seeds
    }

    pub fn damage(self, input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
        let mut input = input.to_vec();
        for _ in 0..rng.choice([1, 1, 1, 2, 4]).unwrap() {
            match self {
                Self::Onnx => protobuf::damage(&mut input, donor, rng),
                Self::Text => mutate(&mut input, donor, rng),
                Self::Bundle => damage_bundle(&mut input, donor, rng),
                Self::Pack => damage_pack(&mut input, donor, rng),
                Self::Worker => input = rng.u64(..).to_le_bytes().into(),
            }
        }
        input
    }

    pub fn try_input(self, input: &[u8]) -> Result<(), String> {
        match self {
            Self::Onnx | Self::Text | Self::Bundle => {
                let model = Model::from_bytes(input.into(), &*REGISTRY).map_err(text)?;
                let (places, passes) = ((&*REGISTRY, &Services::new(1)), Default::default());
                let options = match self {
                    Self::Bundle => SessionOptions::for_model(
                        &Choices::default(),
                        &model,
                        passes,
                        places,
                        Need::Run,
                    ),
                    _ => Ok(SessionOptions::default()),
                };
                Session::new(model.graph, options.map_err(text)?).map(drop).map_err(text)
            }
            Self::Pack => Home::at("home").install("input".as_ref()).map(drop).map_err(text),
            Self::Worker => impostor::run_against(input).map_err(text),
        }
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

fn normal_forms(cases: &[std::path::PathBuf]) -> impl Iterator<Item = Vec<u8>> {
    cases.iter().filter_map(|case| {
        let graph = open_model(case.join("model.onnx")).ok()?;
        let inputs = tenon_runtime::order_inputs(&graph, &read_npz(case.join("inputs.npz")).ok()?);
        Some(tenon_passes::specialize(&graph, &inputs.ok()?).ok()?.to_string().into_bytes())
    })
}

fn bundle(case: &Path) -> Option<Vec<u8>> {
    let model = Model::open(case.join("model.onnx"), Default::default(), &*REGISTRY).ok()?;
    let services = Services::new(1);
    let mut options = SessionOptions::default();
    options.policy.backends = REGISTRY.backends(None, &[], &services, Need::Run).unwrap();
    let inputs = read_npz(case.join("inputs.npz")).ok()?;
    tenon_tools::compile(&model, &inputs, options, (&services, None), "seed".as_ref()).ok()?;
    fs::read("seed").ok()
}

/// Mostly changes the header, and mends the lengths, the padding and the checksum around it.
fn damage_bundle(bundle: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let length = bundle.get(24..32).map(|it| u64::from_le_bytes(it.try_into().unwrap()) as usize);
    let end = length.filter(|&it| it < bundle.len()).map(|it| (32 + it).next_multiple_of(64));
    match length.zip(end).filter(|&(_, end)| end <= bundle.len() && rng.u8(..5) > 0) {
        Some((length, end)) => {
            let mut header = bundle[32..32 + length].to_vec();
            mutate(&mut header, donor, rng);
            bundle[24..32].copy_from_slice(&(header.len() as u64).to_le_bytes());
            header.resize((32 + header.len()).next_multiple_of(64) - 32, 0);
            bundle.splice(32..end, header);
        }
        None => mutate(bundle, donor, rng),
    }
    if let length @ 36.. = bundle.len() {
        bundle[16..24].copy_from_slice(&(length as u64).to_le_bytes());
        let checksum = crc32fast::hash(&bundle[..length - 4]);
        bundle[length - 4..].copy_from_slice(&checksum.to_le_bytes());
    }
}

fn zipped(entries: &[(String, Vec<u8>)]) -> Option<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive
            .start_file(name, if bytes.len() % 2 == 0 { stored } else { Default::default() })
            .ok()?;
        archive.write_all(bytes).ok()?;
    }
    Some(archive.finish().ok()?.into_inner())
}

/// Each bundled manifest, with a file that is no library: damaged code is not for running.
fn packs() -> Vec<Vec<u8>> {
    let label = format!(r#"{{"format":1,"platform":"{}-linux"}}"#, std::env::consts::ARCH);
    let pack = |name: &str| {
        let manifest = fs::read(repository().join(format!("manifests/{name}.toml"))).unwrap();
        let library = format!("libtenon_{}.so", name.replace('-', "_"));
        let names = ["tenon-pack.json".into(), "plugin.toml".into(), library];
        let files = [label.clone().into(), manifest, b"no code".into()];
        zipped(&names.into_iter().zip(files).collect::<Vec<_>>()).unwrap()
    };
    ["dnnl", "example-ops", "tensorrt", "torch"].map(pack).into()
}

/// Mostly changes one file or its name, inside an archive that stays whole.
fn damage_pack(pack: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let mut inside = || {
        let mut archive = ZipArchive::new(Cursor::new(&*pack)).ok().filter(|_| rng.u8(..4) > 0)?;
        let entry = |index| {
            let (mut entry, mut bytes) = (archive.by_index(index).ok()?, Vec::new());
            entry.read_to_end(&mut bytes).ok()?;
            Some((entry.name().ok()?.into_owned(), bytes))
        };
        let mut entries: Vec<_> = (0..3).map(entry).collect::<Option<_>>()?;
        let (name, bytes) = &mut entries[rng.choice([0, 1, 1, 1, 1, 2])?];
        match rng.u8(..10) {
            0 => name.insert_str(0, rng.choice(["../", "/", "a/", ".", "\0", "\\"])?),
            _ => mutate(bytes, &bytes.clone(), rng),
        }
        zipped(&entries)
    };
    match inside() {
        Some(changed) => *pack = changed,
        None => mutate(pack, donor, rng),
    }
}
