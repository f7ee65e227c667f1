//! Times a session's warm runs, whole or kernel by kernel.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::json;
use tenon_ir::Tensor;
use tenon_runtime::{Result, Session, Timing};

use tenon_runtime::peaks;

/// The fewest runs that a figure comes from, however short the time allowed.
const FEWEST_RUNS: usize = 3;

/// The times of warm runs.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
#[non_exhaustive]
pub struct Latency {
    pub runs: usize,
    pub min_ms: f64,
    pub p10_ms: f64,
    pub median_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

/// Where a run's time goes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The part of a run's whole time that backends other than `reference` spend computing.
    pub compute_share: f64,
    /// The kernels, in the order in which they first run.
    pub kernels: Vec<ProfileRow>,
}

/// The time of one kernel for one node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The backend that runs it.
    pub backend: String,
    /// What the backend calls it.
    pub kernel: String,
    /// The model's node that it works for.
    pub node: String,
    /// That node's operator, or the product's if the kernel has one fused into it.
    pub op: String,
    /// Whether it computes, as opposed to only copying.
    pub computes: bool,
    /// Its mean time in a run.
    pub ms: f64,
    /// Its part of a run's whole time.
    pub share: f64,
    /// The arithmetic of its products, done directly, as a part of the most that the threads could
    /// do in its time. Winograd's method can pass 1.
    pub peak_share: f64,
}

/// Runs a session for about `time`, after a tenth of that to warm up.
pub fn measure(session: &Session, inputs: &[(String, Tensor)], time: Duration) -> Result<Latency> {
    repeat(time / 10, 1, || session.run(inputs).map(drop))?;
    let mut times = repeat(time, FEWEST_RUNS, || session.run(inputs).map(drop))?;
    times.sort_unstable();
    let at = |percent: usize| milliseconds(times[((times.len() - 1) * percent + 50) / 100]);
    let [min_ms, p10_ms, median_ms, p90_ms, p99_ms, max_ms] = [0, 10, 50, 90, 99, 100].map(at);
    Ok(Latency { runs: times.len(), min_ms, p10_ms, median_ms, p90_ms, p99_ms, max_ms })
}

/// Times each kernel of a warm session that computes on `threads`, over about `time`.
pub fn profile(
    session: &Session,
    inputs: &[(String, Tensor)],
    threads: usize,
    time: Duration,
) -> Result<Profile> {
    let peaks = peaks().map(|peak| peak * threads as f64);
    let (mut kernels, mut rows) = (Vec::new(), FxHashMap::default());
    let times = repeat(time, FEWEST_RUNS, || {
        for timing in session.profile(inputs)? {
            let key = (timing.backend, timing.kernel, timing.node);
            let row = *rows.entry(key).or_insert_with_key(|key| {
                let ((backend, kernel, node), computes) = (key.clone(), timing.computes);
                kernels.push(ProfileRow {
                    backend,
                    kernel,
                    node,
                    op: timing.op,
                    computes,
                    ms: 0.,
                    share: 0.,
                    peak_share: 0.,
                });
                kernels.len() - 1
            });
            kernels[row].ms += milliseconds(timing.time);
            kernels[row].peak_share +=
                timing.operations as f64 * 1e3 / peaks[usize::from(timing.is_integer)];
        }
        Ok(())
    })?;
    let total = milliseconds(times.iter().sum());
    for row in &mut kernels {
        row.peak_share /= row.ms.max(f64::MIN_POSITIVE);
        (row.share, row.ms) = (row.ms / total, row.ms / times.len() as f64);
    }
    let computing =
        kernels.iter().filter(|row| row.computes && row.backend != tenon_manager::REFERENCE);
    Ok(Profile { compute_share: computing.fold(0., |sum, row| sum + row.share), kernels })
}

/// One warm run in Chrome's trace format, with the kernels end to end and a track for each backend.
pub fn trace(session: &Session, inputs: &[(String, Tensor)]) -> Result<String> {
    let (mut now, mut backends, mut events) = (0., Vec::new(), Vec::new());
    for Timing { backend, kernel, node, time, .. } in session.profile(inputs)? {
        let track = backends.iter().position(|known| *known == backend).unwrap_or_else(|| {
            let name = json!({ "name": backend });
            events.push(json!({ "ph": "M", "name": "thread_name", "pid": 0, "tid": backends.len(), "args": name }));
            backends.push(backend);
            backends.len() - 1
        });
        let (length, args) = (time.as_secs_f64() * 1e6, json!({ "node": node }));
        events.push(json!({ "ph": "X", "name": kernel, "pid": 0, "tid": track, "ts": now, "dur": length, "args": args }));
        now += length;
    }
    Ok(json!({ "traceEvents": events }).to_string())
}

fn repeat(
    time: Duration,
    fewest: usize,
    mut run: impl FnMut() -> Result<()>,
) -> Result<Vec<Duration>> {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < fewest || begun.elapsed() < time {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed());
    }
    Ok(times)
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
