//! A list whose items can be moved, and compared by position in constant time.
//!
//! This is Dietz and Sleator's order maintenance: items have integer labels on a circle, and a
//! move into a crowded place spreads out its neighbours. A move takes amortised logarithmic time.

/// An order of the items `0..len`.
pub(crate) struct Order {
    /// One for each item, and a last one that closes the circle.
    links: Vec<Link>,
}

#[derive(Clone, Copy)]
struct Link {
    previous: usize,
    next: usize,
    label: u64,
}

impl Order {
    /// The items in ascending order.
    pub fn new(len: usize) -> Self {
        let step = u64::MAX / (len as u64 + 1);
        let link = |item| Link {
            previous: (item + len) % (len + 1),
            next: (item + 1) % (len + 1),
            label: item as u64 * step,
        };
        Self { links: (0..=len).map(link).collect() }
    }

    /// A number that grows along the list. It holds until the next move.
    pub fn rank(&self, item: usize) -> u64 {
        self.distance(self.links.len() - 1, item)
    }

    /// The item after this one, or a mark for the end that items can be moved before.
    pub fn next(&self, item: usize) -> usize {
        self.links[item].next
    }

    /// Puts `item` just before `anchor`.
    pub fn move_before(&mut self, item: usize, anchor: usize) {
        if item == anchor || self.next(item) == anchor {
            return;
        }
        let Link { previous, next, .. } = self.links[item];
        self.link(previous, next);
        let previous = self.links[anchor].previous;
        self.make_room_after(previous);
        let half = self.distance(previous, anchor) / 2;
        self.links[item].label = self.links[previous].label.wrapping_add(half);
        self.link(previous, item);
        self.link(item, anchor);
    }

    /// Evenly spreads the shortest run of `n` items after `start` that spans more than `n²` labels.
    fn make_room_after(&mut self, start: usize) {
        let (mut end, mut count) = (self.next(start), 1);
        while self.distance(start, end) <= count * count {
            (end, count) = (self.next(end), count + 1);
        }
        let step = self.distance(start, end) / count;
        let mut item = start;
        for position in 1..count {
            item = self.next(item);
            self.links[item].label = self.links[start].label.wrapping_add(position * step);
        }
    }

    /// How far `to` is after `from`. From an item to itself is the whole circle.
    fn distance(&self, from: usize, to: usize) -> u64 {
        let distance = self.links[to].label.wrapping_sub(self.links[from].label);
        if from == to { u64::MAX } else { distance }
    }

    fn link(&mut self, first: usize, second: usize) {
        self.links[first].next = second;
        self.links[second].previous = first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_follow_the_moves_when_one_place_is_crowded() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut order, mut expected) = (Order::new(200), Vec::from_iter(0..200));
        for _ in 0..5000 {
            let item = expected.remove(random.usize(..200));
            let position = [0, 100, 199, random.usize(..200)][random.usize(..4)];
            order.move_before(item, expected.get(position).copied().unwrap_or(200));
            expected.insert(position, item);
            assert!(expected.windows(2).all(|pair| order.rank(pair[0]) < order.rank(pair[1])));
        }
    }
}
