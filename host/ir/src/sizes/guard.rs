//! All that has been assumed of one expression.

use std::collections::BTreeSet;

/// The values that an expression may have.
#[derive(Clone, Default)]
pub struct Guard {
    least: Option<i64>,
    most: Option<i64>,
    excluded: BTreeSet<i64>,
}

impl Guard {
    pub fn require_at_least(&mut self, least: i64) {
        self.least = self.least.max(Some(least));
    }

    pub fn require_at_most(&mut self, most: i64) {
        self.most = Some(self.most.map_or(most, |own| own.min(most)));
    }

    pub fn exclude(&mut self, value: i64) {
        self.excluded.insert(value);
    }

    /// The value, if only one is allowed.
    pub fn only_value(&self) -> Option<i64> {
        self.least.filter(|_| self.least == self.most)
    }

    pub fn admits(&self, value: i64) -> bool {
        self.is_in_range(value) && !self.excluded.contains(&value)
    }

    fn is_in_range(&self, value: i64) -> bool {
        self.least.is_none_or(|least| value >= least) && self.most.is_none_or(|most| value <= most)
    }

    /// The condition, about an expression that is written as `subject`.
    pub fn describe(&self, subject: &str) -> String {
        let range = match (self.least, self.most) {
            (Some(least), Some(most)) if least == most => Some(format!("{subject} == {least}")),
            (Some(least), Some(most)) => Some(format!("{least} <= {subject} <= {most}")),
            (Some(least), None) => Some(format!("{subject} >= {least}")),
            (None, most) => most.map(|most| format!("{subject} <= {most}")),
        };
        let gaps = self.excluded.iter().filter(|&&value| self.is_in_range(value));
        let parts = range.into_iter().chain(gaps.map(|value| format!("{subject} != {value}")));
        parts.collect::<Vec<_>>().join(" and ")
    }
}
