//! Times the first result at each of some new sequence lengths against a warm run at that length.
//!
//! `new-lengths MODEL_FOLDER` takes a zoo model whose inputs are i64 tokens of shape `[1, length]`.

use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tenon::Tensor;
use tenon_formats::read_npz;
use tenon_manager::{Need, Registry, Services};
use tenon_partition::Policy;
use tenon_runtime::{Session, SessionOptions};
use tenon_tools::measure;

const LENGTHS: [usize; 7] = [127, 120, 111, 96, 77, 64, 32];
const THREADS: usize = 2;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: new-lengths FOLDER")?);
    let services = Services::new(THREADS);
    let backends =
        Registry::discover(&[])?.backends(Some(&["dnnl".into()]), &[], &services, Need::Run)?;
    let policy = Policy { backends, ..Policy::default() };
    let options = SessionOptions { policy, ..SessionOptions::default() };
    let session = Session::open(folder.join("model.onnx"), options)?;
    let whole = read_npz(folder.join("inputs.npz"))?;
    session.run(&whole)?;

    println!(
        "| Tokens | First result | Warm run | Ratio | Weights packed |\n|--:|--:|--:|--:|--:|"
    );
    for length in LENGTHS {
        let mut inputs = whole.clone();
        for (name, tensor) in &mut inputs {
            let tokens = tensor.to_vec::<i64>().ok().filter(|tokens| tokens.len() >= length);
            let tokens =
                tokens.ok_or_else(|| format!("`{name}` is not {length} tokens or more"))?;
            *tensor = Tensor::new([1, length], &tokens[..length]).map_err(|it| it.to_string())?;
        }
        let (packs, start) = (services.packs(), Instant::now());
        session.run(&inputs)?;
        let (first, packs) = (start.elapsed().as_secs_f64() * 1e3, services.packs() - packs);
        let warm = measure(&session, &inputs, Duration::from_millis(200))?.median_ms;
        println!("| {length} | {first:.2} | {warm:.2} | {:.2} | {packs} |", first / warm);
    }
    Ok(())
}
