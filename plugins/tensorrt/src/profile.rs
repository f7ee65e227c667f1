//! The range of sizes that one engine takes, which TensorRT calls an optimisation profile.

use tenon_plugin_api::sizes::{Size, Symbols};

use crate::network::{Argument, Call, Network};

/// How many values in a row a guard may rule out, as one on a remainder does, and still be passed.
const WIDEST_GAP: i64 = 64;

/// The lowest and the highest value of each symbol. Both lists pass the guards, as the builder
/// checks the network at both. The default is that of a network with fixed sizes.
#[derive(Clone, Default, PartialEq)]
pub struct Profile {
    pub low: Vec<i64>,
    pub high: Vec<i64>,
}

impl Profile {
    /// The range for an engine that must take `values`, which pass the guards. It goes from the
    /// least that the guards allow to a step past these, the hints and an earlier range.
    ///
    /// The hint of a size that the user has given a range is the end of that, and so is its guard.
    pub fn around(symbols: &Symbols, values: &[i64], earlier: Option<&Self>) -> Self {
        let (mut low, mut high) = (values.to_vec(), values.to_vec());
        for (symbol, hint) in symbols.hints().into_iter().enumerate() {
            let reached = earlier.map_or(0, |it| it.high[symbol]);
            let goal = step_past(values[symbol].max(hint)).max(reached);
            low[symbol] = farthest(symbols, &low, symbol, 0);
            high[symbol] = farthest(symbols, &high, symbol, goal);
        }
        Self { low, high }
    }

    /// Whether it has a range for each of a network's symbols.
    pub fn is_for(&self, network: &Network) -> bool {
        [self.low.len(), self.high.len()] == [network.symbols.hints().len(); 2]
    }

    /// Whether an engine for this range takes all the inputs of one for another.
    pub fn covers(&self, other: &Self, network: &Network) -> bool {
        network.inputs.iter().flat_map(|input| &input.sizes).all(|size| {
            size.at(&self.low) <= size.at(&other.low) && size.at(&other.high) <= size.at(&self.high)
        })
    }

    /// The calls that tell the builder of it.
    pub fn calls(&self, network: &Network) -> Vec<Call> {
        let is_free = |sizes: &[Size]| sizes.iter().any(|size| size.fixed().is_none());
        let free = network.inputs.iter().filter(|input| is_free(&input.sizes));
        Vec::from_iter(free.map(|input| {
            let at = |values| Argument::Shape(input.sizes.iter().map(|it| it.at(values)).collect());
            let arguments = vec![input.name.as_str().into(), at(&self.low), at(&self.high)];
            Call { function: "size_range", arguments, results: Vec::new() }
        }))
    }

    /// Words such as ` for length=2..64`, or none for fixed sizes.
    pub fn describe(&self, network: &Network) -> String {
        let sizes = || network.inputs.iter().flat_map(|input| &input.sizes);
        let names = network.symbols.names().into_iter().enumerate();
        let used = names.filter(|&(symbol, _)| sizes().any(|size| size.mentions(symbol)));
        let ranges = used.map(|(it, name)| format!("{name}={}..{}", self.low[it], self.high[it]));
        let ranges = Vec::from_iter(ranges).join(", ");
        if ranges.is_empty() { ranges } else { format!(" for {ranges}") }
    }
}

/// Pins each symbol that the user has given no range. An emitted engine cannot grow.
pub fn pin_open_ranges(symbols: &Symbols) {
    let hints = symbols.hints();
    for (symbol, &hint) in hints.iter().enumerate() {
        if farthest(symbols, &hints, symbol, hint + WIDEST_GAP) > hint {
            symbols.symbol(symbol).pin();
        }
    }
}

/// 16, 64, 256, and then each power of two: long steps while memory is cheap.
fn step_past(value: i64) -> i64 {
    let doubled = (value.clamp(1, i32::MAX.into()) as u64).next_power_of_two() as i64;
    [16, 64, 256].into_iter().find(|&step| value <= step).unwrap_or(doubled).max(value)
}

/// How far towards `goal` one symbol can move from `values` and still pass the guards.
fn farthest(symbols: &Symbols, values: &[i64], symbol: usize, goal: i64) -> i64 {
    let (mut moved, start) = (values.to_vec(), values[symbol]);
    let at = |distance: i64| start + distance * (goal - start).signum();
    let mut passes = |&distance: &i64| {
        moved[symbol] = at(distance);
        symbols.admit(&moved)
    };
    // A bisection on whether anything passes in the stretch that ends at the middle.
    let (mut best, mut near, mut far) = (0, 0, (goal - start).abs());
    while near < far {
        let middle = far - (far - near) / 2;
        match ((middle - WIDEST_GAP).max(0)..=middle).rev().find(&mut passes) {
            Some(distance) => (best, near) = (distance, middle),
            None => far = middle - 1,
        }
    }
    at(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_grows_in_steps_and_ends_where_the_guards_do() {
        let symbols = Symbols::new();
        let width = symbols.add("width", 40);
        assert!(width.at_least(10) && width.at_most(700) && width.is_multiple_of(5));
        for (value, high) in [(10, 60), (65, 255), (260, 510), (515, 700)] {
            let profile = Profile::around(&symbols, &[value], None);
            assert_eq!((profile.low, profile.high), (vec![10], vec![high]));
        }
    }
}
