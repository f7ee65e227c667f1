//! All that has been assumed of one expression.

use std::collections::BTreeSet;

use super::expression::Expression;
use crate::abi;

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

    /// The lowest and the highest value, as far as they are limited.
    pub fn range(&self) -> [i64; 2] {
        [self.least.unwrap_or(i64::MIN), self.most.unwrap_or(i64::MAX)]
    }

    fn is_in_range(&self, value: i64) -> bool {
        self.least.is_none_or(|least| value >= least) && self.most.is_none_or(|most| value <= most)
    }

    pub fn to_abi(&self, subject: &Expression) -> abi::sizes::Guard {
        let mut code = Vec::new();
        subject.encode(&mut code);
        abi::sizes::Guard {
            subject: code.into(),
            least: self.least.unwrap_or(i64::MIN),
            most: self.most.unwrap_or(i64::MAX),
            excluded: self.excluded.iter().copied().collect(),
        }
    }

    /// Its comparisons, such as `<= 512`, except for those that all numbers from `low` to `high` pass.
    pub fn comparisons(&self, [low, high]: [i64; 2]) -> Vec<String> {
        if let Some(value) = self.only_value() {
            return Vec::from_iter(([low, high] != [value; 2]).then(|| format!("== {value}")));
        }
        let least = self.least.filter(|&least| low < least).map(|least| format!(">= {least}"));
        let most = self.most.filter(|&most| high > most).map(|most| format!("<= {most}"));
        let gaps = self.excluded.range(low..=high).filter(|&&value| self.is_in_range(value));
        least.into_iter().chain(most).chain(gaps.map(|value| format!("!= {value}"))).collect()
    }
}
