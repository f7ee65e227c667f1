//! The summaries that `explain` and `bench --profile` lead with, which fit a screen.

use std::collections::BTreeMap;
use std::io::{Result, Write};

use tenon_manager::Backend;
use tenon_partition::{Declined, Report, count};

/// How many entries each list shows.
const SHOWN: usize = 5;

/// What a node or a kernel costs, in any unit.
pub struct Cost<'a> {
    pub backend: &'a str,
    pub op: &'a str,
    pub node: &'a str,
    pub amount: f64,
}

/// Writes how the `measure`, such as time, divides between backends and between operators, and
/// which nodes have the most.
pub fn write_costs(out: &mut dyn Write, measure: &str, costs: &[Cost]) -> Result<()> {
    let total: f64 = costs.iter().map(|cost| cost.amount).sum();
    if total <= 0. {
        return Ok(());
    }
    let percent = |amount: f64| format!("{:.1}%", 100. * amount / total);
    let shares = |totals: Vec<(&str, f64)>| {
        let (shown, rest) = totals.split_at(totals.len().min(SHOWN));
        let shown = shown.iter().map(|(name, amount)| format!("{name} {}", percent(*amount)));
        let others = percent(rest.iter().map(|(_, amount)| amount).sum());
        let others = (!rest.is_empty()).then(|| format!("{} {others}", count(rest.len(), "other")));
        Vec::from_iter(shown.chain(others)).join(", ")
    };
    writeln!(out, "\n{measure} by backend:  {}", shares(totals(costs, |cost| cost.backend)))?;
    writeln!(out, "{measure} by operator: {}", shares(totals(costs, |cost| cost.op)))?;
    writeln!(out, "\ncostliest nodes")?;
    let nodes = totals(costs, |cost| (cost.op, cost.node, cost.backend));
    for ((op, node, backend), amount) in nodes.into_iter().take(SHOWN) {
        writeln!(out, "  {:>6}  {op} `{node}` on {backend}", percent(amount))?;
    }
    Ok(())
}

/// The sum for each key, largest first.
fn totals<'a, K: Ord>(costs: &[Cost<'a>], key: impl Fn(&Cost<'a>) -> K) -> Vec<(K, f64)> {
    let mut sums = BTreeMap::<K, f64>::new();
    for cost in costs.iter().filter(|cost| cost.amount > 0.) {
        *sums.entry(key(cost)).or_default() += cost.amount;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    sums
}

/// Writes why backends declined nodes and patterns, and why passes left nodes alone. `backends` are
/// in order of priority: a refusal made no difference if an earlier backend has the node.
pub fn write_reasons(out: &mut dyn Write, report: &Report, backends: &[Backend]) -> Result<()> {
    let rank = |name: &str| backends.iter().position(|it| it.name() == name).unwrap_or(usize::MAX);
    let mut places = BTreeMap::<&str, usize>::new();
    for region in &report.regions {
        for node in &region.nodes {
            let place = places.entry(node).or_default();
            *place = rank(&region.backend).max(*place);
        }
    }
    let matters =
        |it: &&Declined| places.get(&*it.node).is_none_or(|&own| rank(&it.backend) <= own);
    let nodes = report.declined.iter().filter(matters);
    let nodes = nodes.map(|it| (it.backend.clone(), &*it.reason, &*it.node));
    write_groups(out, "declined", nodes)?;
    let patterns = report
        .declined_patterns
        .iter()
        .map(|it| (format!("{}.{}", it.backend, it.pattern), &*it.reason, &*it.nodes[0]));
    write_groups(out, "declined patterns", patterns)?;
    let notes = report.notes.iter().map(|it| (it.pass.to_string(), &*it.reason, &*it.node));
    write_groups(out, "left by passes", notes)
}

/// Each entry is who gave a reason, the reason, and a node. The commonest reasons come first.
fn write_groups<'a>(
    out: &mut dyn Write,
    heading: &str,
    entries: impl Iterator<Item = (String, &'a str, &'a str)>,
) -> Result<()> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    entries.for_each(|(giver, reason, node)| groups.entry((giver, reason)).or_default().push(node));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    if !groups.is_empty() {
        writeln!(out, "\n{heading}")?;
    }
    for ((giver, reason), nodes) in groups.iter().take(SHOWN) {
        let more =
            if nodes.len() > 1 { format!(" and {} more", nodes.len() - 1) } else { "".into() };
        writeln!(out, "  {giver}: {reason} (`{}`{more})", nodes[0])?;
    }
    match groups.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        rest => writeln!(out, "  and {}", count(rest, "other reason")),
    }
}

/// A number of bytes, as people read it: `512 bytes`, `86.1 MiB`.
pub fn bytes(number: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(bits, _)| number >> bits > 0) {
        Some((bits, unit)) => format!("{:.1} {unit}", number as f64 / (1u64 << bits) as f64),
        None => count(number as usize, "byte"),
    }
}
