//! Contracts the edges of an acyclic graph that join vertices of one colour, as far as no cycle
//! forms.
//!
//! Vertices arrive in topological order, and each tries to join its producers' sets. An edge can
//! be contracted unless a longer path joins its ends. Every such path leads through another
//! colour, since the earlier sets are maximal, so a refusal is final and one sweep is a fixpoint.
//!
//! The search for that path is the ordered two-way search of Haeupler, Kavitha, Mathew, Sen and
//! Tarjan, over a topological order of the sets that it also keeps up. Most long paths are found
//! at once in a [spanning forest](Forest).

use std::collections::BinaryHeap;
use std::ops::Range;

use crate::order::Order;

/// The maximal sets in a topological order, each with its vertices in ascending order.
/// `producers[v]` are all smaller than `v`.
pub(crate) fn contract(
    producers: &[Vec<usize>],
    alike: &dyn Fn(usize, usize) -> bool,
) -> Vec<Vec<usize>> {
    let mut sets = Sets::new(producers);
    for (vertex, producers) in producers.iter().enumerate() {
        producers.iter().for_each(|&producer| sets.add_edge(producer, vertex));
        for &producer in producers.iter().filter(|&&producer| alike(producer, vertex)) {
            sets.try_join(producer, vertex);
        }
    }
    let mut ranked: Vec<_> = (0..producers.len()).map(|v| (sets.rank_of(v), v)).collect();
    ranked.sort_unstable();
    let members = |set: &[(u64, usize)]| set.iter().map(|&(_, vertex)| vertex).collect();
    ranked.chunk_by(|a, b| a.0 == b.0).map(members).collect()
}

const FORWARD: usize = 0;
const BACKWARD: usize = 1;

/// Disjoint sets of vertices, each known by its leader.
struct Sets {
    leaders: Vec<usize>,
    /// For a leader and a direction, the vertices at the far ends of its set's edges.
    edges: Vec<[Vec<usize>; 2]>,
    /// A topological order of the leaders.
    order: Order,
    forest: Forest,
    /// For a leader, the last search that reached it and from which side.
    reached: Vec<(usize, usize)>,
    searches: usize,
}

/// One side of a search.
#[derive(Default)]
struct Side {
    /// The sets with edges still to follow, by their distance from the other side's start: that
    /// distance, the set, and how many edges are left.
    live: BinaryHeap<(u64, usize, usize)>,
    /// The sets whose edges have all been followed, from this side's start onwards.
    done: Vec<usize>,
}

impl Sets {
    fn new(producers: &[Vec<usize>]) -> Self {
        let len = producers.len();
        Self {
            leaders: (0..len).collect(),
            edges: vec![Default::default(); len],
            order: Order::new(len),
            forest: Forest::new(producers),
            reached: vec![(0, FORWARD); len],
            searches: 0,
        }
    }

    fn find(&mut self, mut vertex: usize) -> usize {
        while self.leaders[vertex] != vertex {
            self.leaders[vertex] = self.leaders[self.leaders[vertex]];
            vertex = self.leaders[vertex];
        }
        vertex
    }

    fn rank_of(&mut self, vertex: usize) -> u64 {
        let set = self.find(vertex);
        self.order.rank(set)
    }

    fn add_edge(&mut self, producer: usize, user: usize) {
        let ends = [self.find(producer), self.find(user)];
        self.edges[ends[FORWARD]][FORWARD].push(user);
        self.edges[ends[BACKWARD]][BACKWARD].push(producer);
    }

    fn try_join(&mut self, producer: usize, user: usize) {
        let ends = [self.find(producer), self.find(user)];
        if ends[0] != ends[1]
            && let Some(sides) = self.search(ends, producer)
        {
            self.bring_together(ends, sides);
            self.unite(ends);
        }
    }

    /// Follows edges from both `ends` in turn, until the sides have passed each other in the
    /// order. Gives `None` if they meet, which shows a path around the direct edge.
    fn search(&mut self, ends: [usize; 2], producer: usize) -> Option<[Side; 2]> {
        self.searches += 1;
        let (low, high) = (self.order.rank(ends[FORWARD]), self.order.rank(ends[BACKWARD]));
        let mut sides = [FORWARD, BACKWARD].map(|way| {
            self.reached[ends[way]] = (self.searches, way);
            let start = (high - low, ends[way], self.edges[ends[way]][way].len());
            Side { live: [start].into(), done: Vec::new() }
        });
        // Of the vertices that the producer is known to reach, the one with the largest subtree.
        let mut witness = producer;
        for way in [FORWARD, BACKWARD].into_iter().cycle() {
            let [Some(ahead), Some(behind)] = sides.each_ref().map(|side| side.live.peek()) else {
                break;
            };
            if ahead.0 <= (high - low) - behind.0 {
                break;
            }
            let Some((from, vertex)) = self.next_edge(&mut sides[way], way) else { continue };
            let set = self.find(vertex);
            let rank = self.order.rank(set);
            let is_direct = from == ends[way] && set == ends[1 - way];
            if is_direct || rank < low || rank > high || self.reached[set] == (self.searches, way) {
                continue;
            }
            if self.reached[set].0 == self.searches
                || (way == BACKWARD && self.forest.leads(witness, vertex))
            {
                return None;
            }
            if way == FORWARD && self.forest.size(vertex) > self.forest.size(witness) {
                witness = vertex;
            }
            self.reached[set] = (self.searches, way);
            let distance = if way == FORWARD { high - rank } else { rank - low };
            sides[way].live.push((distance, set, self.edges[set][way].len()));
        }
        Some(sides)
    }

    /// One step from a side's hindmost set: that set and the far end of its newest unseen edge.
    /// An edge inside the set is dropped instead, so that no later search pays for it.
    fn next_edge(&mut self, side: &mut Side, way: usize) -> Option<(usize, usize)> {
        let (distance, set, left) = side.live.pop()?;
        let Some(index) = left.checked_sub(1) else {
            side.done.push(set);
            return None;
        };
        side.live.push((distance, set, index));
        let vertex = self.edges[set][way][index];
        if self.find(vertex) == set {
            self.edges[set][way].swap_remove(index);
            return None;
        }
        Some((set, vertex))
    }

    /// Makes the ends neighbours in the order, where the search stopped: what leads to the user
    /// goes before them, and what follows from the producer goes after them.
    fn bring_together(&mut self, [producer, user]: [usize; 2], [forward, backward]: [Side; 2]) {
        let anchor = forward.live.peek().map_or(self.order.next(user), |live| live.1);
        let is_late = |&set: &usize| set != user && self.order.rank(set) > self.order.rank(anchor);
        let before: Vec<_> = backward.done.into_iter().rev().filter(is_late).collect();
        let after = forward.done.into_iter().skip(1);
        for set in before.into_iter().chain([user, producer]).chain(after) {
            self.order.move_before(set, anchor);
        }
    }

    fn unite(&mut self, mut ends: [usize; 2]) {
        ends.sort_by_key(|&set| self.edges[set].iter().map(Vec::len).sum::<usize>());
        let [small, large] = ends;
        self.leaders[small] = large;
        for (way, edges) in std::mem::take(&mut self.edges[small]).into_iter().enumerate() {
            self.edges[large][way].extend(edges);
        }
    }
}

/// The forest in which each vertex hangs from its deepest producer. It holds the graph's longest
/// paths, which are the ones that a search is slow to find.
struct Forest {
    /// For each vertex, the positions of its subtree in preorder.
    subtrees: Vec<Range<usize>>,
}

impl Forest {
    fn new(producers: &[Vec<usize>]) -> Self {
        let top = producers.len();
        let (mut parents, mut depths) = (Vec::new(), vec![0; top + 1]);
        for (vertex, producers) in producers.iter().enumerate() {
            let parent = producers.iter().copied().max_by_key(|&it| depths[it]).unwrap_or(top);
            depths[vertex] = depths[parent] + 1;
            parents.push(parent);
        }
        let mut sizes = vec![1; top + 1];
        (0..top).rev().for_each(|vertex| sizes[parents[vertex]] += sizes[vertex]);
        let mut free = vec![0; top + 1];
        let subtree = |vertex: usize| {
            let start = free[parents[vertex]];
            free[parents[vertex]] += sizes[vertex];
            free[vertex] = start + 1;
            start..start + sizes[vertex]
        };
        Self { subtrees: (0..top).map(subtree).collect() }
    }

    fn leads(&self, from: usize, to: usize) -> bool {
        self.subtrees[from].contains(&self.subtrees[to].start)
    }

    fn size(&self, vertex: usize) -> usize {
        self.subtrees[vertex].len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a path of two edges or more leads from the set `from` to the set `to`.
    fn has_detour(edges: &[(usize, usize)], from: usize, to: usize) -> bool {
        let mut reached: Vec<_> = Vec::new();
        for &(a, b) in edges {
            if (a == from && b != to) || reached.contains(&a) {
                reached.push(b);
            }
        }
        reached.contains(&to)
    }

    #[test]
    fn sets_are_ordered_and_maximal() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1500 {
            let (len, reach, shades) = (random.usize(1..60), random.usize(1..40), random.u8(1..4));
            let colours: Vec<_> = (0..len).map(|_| random.u8(..shades)).collect();
            let producers = |vertex: usize| {
                let count = random.usize(..4).min(vertex);
                (0..count).map(|_| random.usize(vertex.saturating_sub(reach)..vertex)).collect()
            };
            let producers: Vec<Vec<_>> = (0..len).map(producers).collect();
            let sets = contract(&producers, &|a, b| colours[a] == colours[b]);

            assert_eq!(sets.concat().len(), len);
            assert!(sets.iter().all(|set| set.iter().all(|&v| colours[v] == colours[set[0]])));
            let set_of = |vertex| sets.iter().position(|set| set.contains(&vertex)).unwrap();
            let edges = (0..len).flat_map(|v| producers[v].iter().map(move |&p| (p, v)));
            let mut edges: Vec<_> = edges.map(|(p, v)| (set_of(p), set_of(v))).collect();
            edges.retain(|(a, b)| a != b);
            edges.sort_unstable();
            for &(a, b) in &edges {
                assert!(a < b, "{producers:?} {colours:?}");
                let alike = colours[sets[a][0]] == colours[sets[b][0]];
                assert!(!alike || has_detour(&edges, a, b), "{producers:?} {colours:?}");
            }
        }
    }
}
