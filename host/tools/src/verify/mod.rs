//! Checks a model's outputs, each of its nodes and its custom kernels, and finds what is to blame.
//!
//! Everything is judged by one rule. [`noise`] simulates rounding on `reference`, and
//! [`allowance`] holds each element to how far that moves it. `docs/verify.md` explains it to users.

mod allowance;
mod baseline;
mod nodes;
mod noise;
mod outputs;
mod piece;
mod rewrites;
mod tolerance;
mod verdict;

use tenon_ir::{Graph, Tensor};
use tenon_partition::Policy;
use tenon_runtime::{Error, Result, Session, SessionOptions, order_inputs};

pub use self::allowance::Mismatch;
use self::baseline::Baseline;
use self::nodes::Reach;
use self::outputs::Expected;
pub(crate) use self::tolerance::reduced_precision;
use self::tolerance::{Given, Tolerance};
pub use self::verdict::{Culprit, Judgement, OutputVerdict, Verdict};

type Named = [(String, Tensor)];

/// The trials that judge the outputs once a wrong node has settled the verdict.
const TRIALS_AFTER_BLAME: usize = 4;

/// Runs a model, and compares its outputs with `expected`, or else with those of `reference` on the
/// graph as it was imported. Each node is also checked by itself, however the outputs turn out.
///
/// Without a `tolerance`, each element may be as far off as rounding can take it. With one, float
/// outputs must have at most that [relative error](crate::Difference::Relative).
pub fn verify(
    model: &Graph,
    inputs: &Named,
    expected: Option<&Named>,
    tolerance: Option<f64>,
    mut options: SessionOptions,
) -> Result<Verdict> {
    let expected = expected.map(|tensors| Expected::find_all(model, tensors)).transpose()?;
    let session = Session::new(model.clone(), options.clone())?;
    let (got, report) = session.run_reporting(inputs)?;
    let (model, got) = (&session.graph().clone(), tensors(got));
    drop(session);
    // The nodes are checked where tuning has put them.
    options.policy.preferences.extend(report.tuning.into_iter().flat_map(|it| it.preferences));
    let ordered = order_inputs(model, inputs)?;

    // A tolerance that is tighter than rounding must not fail a model whose outputs meet it.
    let loose = tolerance.map_or(Given::Nothing, Given::AtLeast);
    tracing::info!("running the model on `reference`");
    let baseline = Baseline::new(model, &ordered);
    let (plain, wrong_kernel) = baseline.run(Tolerance::default().with(loose))?;
    let expected = match expected {
        Some(expected) => expected,
        None => {
            let names = model.output_names.iter().map(|name| name.to_string());
            Expected::find_all(model, &names.zip(plain.clone()).collect::<Vec<_>>())?
        }
    };
    let culprit = match wrong_kernel {
        None => nodes::first_wrong(model, &ordered, loose, &options, Reach::Neighbours)?,
        found => found,
    };

    let mut allowance = baseline.allowance(plain.clone(), Tolerance::of(&options.policy.backends));
    match culprit {
        // Trials run the decomposition, so they would pass off the kernel's fault as rounding.
        Some(Culprit::Kernel { .. }) => allowance.trial_limit = 0,
        Some(_) => allowance.trial_limit = TRIALS_AFTER_BLAME,
        None => {}
    }
    let outputs: Vec<_> =
        expected.iter().map(|output| output.judge(&got, tolerance, &mut allowance)).collect();
    if culprit.is_some() || outputs.iter().all(OutputVerdict::is_right) {
        return Ok(Verdict { outputs, culprit });
    }

    let mut is_explained = |outputs: &[Tensor]| {
        expected.iter().all(|output| output.is_explained(outputs, tolerance, &mut allowance))
    };
    if !is_explained(&plain) {
        return Ok(Verdict { outputs, culprit: Some(Culprit::Expectation) });
    }
    let mut culprit = rewrites::first_wrong(&options.passes, |passes| {
        let session = Session::new(model.clone(), SessionOptions { passes, ..Default::default() })?;
        Ok(is_explained(&tensors(session.run(inputs)?)))
    })?;
    if culprit.is_none() && options.policy.backends.iter().any(|it| it.gives_rewrites()) {
        culprit = rewrites::first_wrong(&options.passes, |passes| {
            let policy = Policy { strict: false, tuning: None, ..options.policy.clone() };
            match Session::new(model.clone(), SessionOptions { policy, passes })?.run(inputs) {
                // A rule may need a rewrite that is held back, and nothing wrong has run then.
                Err(Error::Partition(tenon_partition::Error::RuleDeclined { .. })) => Ok(true),
                outputs => Ok(is_explained(&tensors(outputs?))),
            }
        })?;
    }
    let exact = tolerance.map_or(Given::Nothing, Given::Exactly);
    if culprit.is_none() && tolerance.is_some() {
        culprit = nodes::first_wrong(model, &ordered, exact, &options, Reach::Neighbours)?;
    }
    if culprit.is_none() {
        culprit = nodes::first_wrong(model, &ordered, loose, &options, Reach::Regions)?;
    }
    Ok(Verdict { outputs, culprit: culprit.or(Some(Culprit::Accumulation)) })
}

fn tensors(named: Vec<(String, Tensor)>) -> Vec<Tensor> {
    named.into_iter().map(|(_, tensor)| tensor).collect()
}
