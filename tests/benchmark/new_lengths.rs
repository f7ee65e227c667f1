//! Times the first result at each of some new sequence lengths against a warm run at that length.
//!
//! `new-lengths MODEL_FOLDER BACKEND` takes a zoo model whose inputs are i64 tokens of shape
//! `[1, length]`.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use tenon::Tensor;
use tenon_cpu as _;
use tenon_formats::{NamedTensors, read_npz};
use tenon_manager::{Need, Registry, Services};
use tenon_partition::Policy;
use tenon_runtime::{Session, SessionOptions};

/// After these, a session has its plan for all lengths, and memory for the longest.
const OPENING: [usize; 2] = [128, 127];
const LENGTHS: [usize; 6] = [16, 24, 32, 48, 64, 120];
/// Each session meets each length for the first time once, and the medians count.
const SESSIONS: usize = 15;
const THREADS: usize = 2;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, backend] = &arguments[..] else { Err("usage: new-lengths FOLDER BACKEND")? };
    let (folder, services) = (PathBuf::from(folder), Services::new(THREADS));
    let names = Some(std::slice::from_ref(backend));
    let backends = Registry::discover(&[])?.backends(names, &[], &services, Need::Run)?;
    let policy = Policy { backends, ..Policy::default() };
    let options = SessionOptions { policy, ..SessionOptions::default() };
    let whole = read_npz(folder.join("inputs.npz"))?;

    let (mut times, mut packs) = (LENGTHS.map(|_| Vec::new()), 0);
    for _ in 0..SESSIONS {
        let session = Session::open(folder.join("model.onnx"), options.clone())?;
        let time = |length: usize| -> Result<f64> {
            let (inputs, start) = (cut(&whole, length)?, Instant::now());
            session.run(&inputs)?;
            Ok(start.elapsed().as_secs_f64() * 1e3)
        };
        OPENING.into_iter().try_for_each(|length| time(length).map(drop))?;
        let before = services.packs();
        for (length, times) in LENGTHS.into_iter().zip(&mut times) {
            times.push([time(length)?, time(length)?]);
        }
        packs += services.packs() - before;
    }

    println!("| Tokens | First result | Warm run | Ratio |\n|--:|--:|--:|--:|");
    for (length, times) in LENGTHS.into_iter().zip(times) {
        let [first, warm] = [0, 1].map(|run| median(times.iter().map(|pair| pair[run])));
        let ratio = median(times.iter().map(|[first, warm]| first / warm));
        println!("| {length} | {first:.2} | {warm:.2} | {ratio:.2} |");
    }
    println!("\nWeights packed for these lengths: {packs}");
    Ok(())
}

/// The first `length` tokens of each input.
fn cut(whole: &NamedTensors, length: usize) -> Result<NamedTensors> {
    let cut = |(name, tensor): &(String, Tensor)| {
        let tokens = tensor.to_vec::<i64>().ok().filter(|tokens| tokens.len() >= length);
        let tokens = tokens.ok_or_else(|| format!("`{name}` is not {length} tokens or more"))?;
        let tensor = Tensor::new([1, length], &tokens[..length]).map_err(|it| it.to_string())?;
        Ok((name.clone(), tensor))
    };
    whole.iter().map(cut).collect()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
