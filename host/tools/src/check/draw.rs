//! The choices that make one case of a form, and their neighbours, both to explore and to shrink.

use std::collections::BTreeMap;

use fastrand::Rng;
use tenon_ir::DType;

/// The sizes that letters start with. They differ, so that an axis taken for another shows.
const SMALL: [usize; 8] = [2, 3, 5, 7, 4, 6, 9, 11];
/// Sizes that fill common tiles.
const ALIGNED: [usize; 5] = [8, 16, 32, 64, 128];
/// Sizes that end a little way into a tile.
const RAGGED: [usize; 6] = [11, 19, 37, 67, 133, 521];
/// The most values of one pick that are tried.
const MOST_VALUES: usize = 16;

/// How a letter gets its size when it first appears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Style {
    Small,
    All(usize),
    /// This size for the letters whose bits are set, counted in order of appearance, and else small.
    Some(usize, u32),
}

/// All that decides a case. A choice that it lacks is made by its style, or is the first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Draw {
    pub dtype: DType,
    style: Style,
    sizes: BTreeMap<char, usize>,
    /// Each is a value, and how many values it had to choose from.
    picks: Vec<(usize, usize)>,
}

/// Makes a draw's choices in order, and records them.
pub struct Dice<'a> {
    given: &'a Draw,
    pub made: Draw,
}

impl<'a> Dice<'a> {
    pub fn new(given: &'a Draw) -> Self {
        Self { given, made: Draw::new(given.dtype, Style::Small) }
    }

    /// The size that a letter stands for.
    pub fn size(&mut self, letter: char) -> usize {
        let order = self.made.sizes.len();
        let styled = match self.given.style {
            Style::All(size) => size,
            Style::Some(size, bits) if bits >> (order % 32) & 1 == 1 => size,
            _ => SMALL[order % SMALL.len()],
        };
        *self.made.sizes.entry(letter).or_insert(*self.given.sizes.get(&letter).unwrap_or(&styled))
    }

    /// A number below `count`, of which zero is the plainest.
    pub fn pick(&mut self, count: usize) -> usize {
        let value = self.given.picks.get(self.made.picks.len()).map_or(0, |pick| pick.0 % count);
        self.made.picks.push((value, count));
        value
    }

    pub fn flag(&mut self) -> bool {
        self.pick(2) == 1
    }

    pub fn one_of<'b, T>(&mut self, choices: &'b [T]) -> Option<&'b T> {
        choices.get(self.pick(choices.len().max(1)))
    }

    /// A shape that broadcasts to this one: some axes are 1, and leading ones may be left out.
    pub fn broadcast(&mut self, shape: &[usize]) -> Vec<usize> {
        let (ones, is_short) = (self.pick(1 << shape.len().min(8)), self.flag());
        let size = |(axis, &size): (usize, &usize)| if ones >> axis & 1 == 1 { 1 } else { size };
        shape.iter().enumerate().map(size).skip_while(|&size| is_short && size == 1).collect()
    }
}

/// One step from a draw to a neighbour.
#[derive(Clone, Copy)]
pub enum Change {
    Size(char, usize),
    /// Makes a size this many times as large, which keeps it a multiple of whatever it must be.
    Times(char, usize),
    /// Gives the first letter the size of the second.
    Equal(char, char),
    Pick(usize, usize),
    /// Makes every pick anew.
    Shake,
}

impl Draw {
    pub fn new(dtype: DType, style: Style) -> Self {
        Self { dtype, style, sizes: BTreeMap::new(), picks: Vec::new() }
    }

    /// The same with other sizes for those letters that are not set.
    pub fn styled(&self, style: Style) -> Self {
        Self { style, sizes: BTreeMap::new(), ..self.clone() }
    }

    /// Steps to every value of each pick, and to sizes of 0 and 1, equal ones, aligned ones and ragged ones.
    pub fn changes(&self, random: &mut Rng) -> Vec<Change> {
        let mut changes = Vec::new();
        for (index, &(_, count)) in self.picks.iter().enumerate() {
            let values = random.choose_multiple(0..count, MOST_VALUES);
            changes.extend(values.into_iter().map(|value| Change::Pick(index, value)));
        }
        for &letter in self.sizes.keys() {
            let aligned = ALIGNED[random.usize(..ALIGNED.len())];
            let sizes = [0, 1, aligned].into_iter().chain(RAGGED);
            changes.extend(sizes.map(|size| Change::Size(letter, size)));
            changes.push(Change::Times(letter, 3));
            changes
                .extend(self.sizes.range(..letter).map(|(&other, _)| Change::Equal(letter, other)));
        }
        random.shuffle(&mut changes);
        changes
    }

    /// How many ways its picks have together.
    pub fn combinations(&self) -> usize {
        self.picks.iter().fold(1, |product, pick| product.saturating_mul(pick.1))
    }

    pub fn changed(&self, change: Change, random: &mut Rng) -> Self {
        let (mut draw, size) = (self.clone(), |letter| *self.sizes.get(&letter).unwrap_or(&1));
        match change {
            Change::Size(letter, new) => _ = draw.sizes.insert(letter, new),
            Change::Times(letter, factor) => _ = draw.sizes.insert(letter, size(letter) * factor),
            Change::Equal(letter, other) => _ = draw.sizes.insert(letter, size(other)),
            Change::Pick(index, value) => {
                draw.picks.iter_mut().skip(index).take(1).for_each(|it| it.0 = value)
            }
            // How many picks there are may depend on the earlier ones.
            Change::Shake => draw.picks = (0..128).map(|_| (random.usize(..1 << 20), 1)).collect(),
        }
        draw
    }

    /// Plainer draws, the boldest first.
    pub fn simpler(&self) -> Vec<Self> {
        let mut changes = Vec::new();
        for (&letter, &size) in &self.sizes {
            let halved = size.next_power_of_two() / 2;
            let smaller =
                [1, 2, 3, size / 2, halved + 1, halved, size.saturating_sub(1)].into_iter();
            changes.extend(
                smaller.filter(|new| (1..size).contains(new)).map(|new| Change::Size(letter, new)),
            );
        }
        let picks = self.picks.iter().enumerate().filter(|(_, pick)| pick.0 > 0);
        changes.extend(picks.map(|(index, _)| Change::Pick(index, 0)));
        let halved = self.sizes.iter().map(|(&letter, &size)| (letter, size.div_ceil(2))).collect();
        let all = Some(Self { sizes: halved, ..self.clone() }).filter(|all| all != self);
        all.into_iter()
            .chain(changes.into_iter().map(|it| self.changed(it, &mut Rng::with_seed(0))))
            .collect()
    }

    /// How large its sizes are together.
    pub fn volume(&self) -> usize {
        self.sizes.values().fold(1, |volume, &size| volume.saturating_mul(size))
    }
}
