//! Writes a [`Report`] as text.

use std::collections::BTreeMap;
use std::fmt;

use tenon_passes::Note;

use crate::annotate::{Declined, DeclinedPattern};
use crate::report::{InnerCopy, LayoutCopy, RegionReport, Report, TensorReport, Transfer};

impl Report {
    /// One line for each backend that has nodes, with no line break at the end.
    pub fn summary(&self) -> String {
        let mut backends = BTreeMap::<_, Vec<_>>::new();
        self.regions.iter().for_each(|it| backends.entry(&it.backend).or_default().push(it));
        let line = |(backend, regions): (&String, Vec<&RegionReport>)| {
            let ops = regions.iter().flat_map(|region| &region.ops);
            let (nodes, regions) =
                (count(ops.clone().count(), "node"), count(regions.len(), "region"));
            format!("{backend}: {nodes} in {regions} ({})", tally(ops))
        };
        let lines: Vec<_> = backends.into_iter().map(line).collect();
        if lines.is_empty() { "no node is left to run".into() } else { lines.join("\n") }
    }

    /// Every region, copy and reason, in sections that each start with an empty line.
    pub fn details(&self) -> impl fmt::Display {
        fmt::from_fn(|f| self.write_details(f))
    }

    fn write_details(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for region in &self.regions {
            writeln!(f, "\nregion {} on {}", region.id, region.backend)?;
            region.inputs.iter().try_for_each(|input| writeln!(f, "  in   {input}"))?;
            for (op, node) in region.ops.iter().zip(&region.nodes) {
                writeln!(f, "       {op} `{node}`")?;
            }
            region.outputs.iter().try_for_each(|output| writeln!(f, "  out  {output}"))?;
            if !region.patterns.is_empty() {
                writeln!(f, "  with {}", tally(region.patterns.iter()))?;
            }
        }
        if !self.copies.is_empty() {
            writeln!(f, "\ncopies")?;
        }
        for LayoutCopy { region, value, from, to, bytes } in &self.copies {
            writeln!(f, "  `{value}` from {from} to {to} in region {region}: {bytes} bytes")?;
        }
        for (index, copy) in self.inner_copies.iter().flatten().enumerate() {
            let InnerCopy { backend, kernel, node, ms } = copy;
            let heading = if index == 0 { "\ncopies inside backends\n" } else { "" };
            writeln!(f, "{heading}  {backend} for `{node}`: {kernel}, {ms:.3} ms")?;
        }
        if !self.transfers.is_empty() {
            writeln!(f, "\ntransfers")?;
        }
        for Transfer { region, value, from, to, bytes } in &self.transfers {
            let reader = region.map_or(String::new(), |region| format!(" for region {region}"));
            writeln!(f, "  `{value}` from {from} to {to}{reader}: {bytes} bytes")?;
        }
        if !self.declined.is_empty() {
            writeln!(f, "\ndeclined")?;
        }
        for Declined { node, op, backend, reason } in &self.declined {
            writeln!(f, "  {op} `{node}` by {backend}: {reason}")?;
        }
        if !self.declined_patterns.is_empty() {
            writeln!(f, "\ndeclined patterns")?;
        }
        for DeclinedPattern { backend, pattern, nodes, reason, .. } in &self.declined_patterns {
            writeln!(f, "  {backend}.{pattern} of `{}`: {reason}", nodes.join("`, `"))?;
        }
        if !self.notes.is_empty() {
            writeln!(f, "\nnotes")?;
        }
        for Note { pass, node, op, reason } in &self.notes {
            writeln!(f, "  {op} `{node}` is left by {pass}: {reason}")?;
        }
        self.other_sizes.iter().try_for_each(|free| write!(f, "{free}"))?;
        self.tuning.iter().try_for_each(|tuned| write!(f, "{tuned}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n{}", self.summary(), self.details())
    }
}

impl fmt::Display for TensorReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` {} {}", self.name, self.ty, self.layout)
    }
}

/// A number with its noun: `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The commonest names with their counts: `20 Conv, 17 Relu, 3 others`.
pub fn tally<'a>(names: impl Iterator<Item = &'a String>) -> String {
    const SHOWN: usize = 6;
    let mut counts = BTreeMap::<_, usize>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let others: usize = counts.iter().skip(SHOWN).map(|(_, count)| count).sum();
    let shown = counts.iter().take(SHOWN).map(|(name, count)| format!("{count} {name}"));
    shown.chain((others > 0).then(|| count(others, "other"))).collect::<Vec<_>>().join(", ")
}
