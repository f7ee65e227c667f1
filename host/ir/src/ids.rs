//! Typed indices into a graph's arenas, and the side tables that they index.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// A position in one of a graph's arenas.
pub trait Id: Copy {
    /// The id at this position.
    fn new(index: usize) -> Self;
    /// The position.
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl Id for $name {
            fn new(index: usize) -> Self {
                Self(u32::try_from(index).expect("memory ends before ids do"))
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )+};
}

ids! {
    /// A node. A producer's id is smaller than its users'.
    NodeId;
    /// A value.
    ValueId;
}

/// A side table with one `V` for each id. It grows when written, so it outlives edits to a graph.
#[derive(Clone, Debug)]
pub struct Table<K, V> {
    items: Vec<V>,
    default: V,
    key: PhantomData<K>,
}

impl<K: Id, V: Clone> Table<K, V> {
    /// A table in which every id has the value `default`.
    pub fn filled(default: V) -> Self {
        Self { items: Vec::new(), default, key: PhantomData }
    }
}

impl<K: Id, V: Clone + Default> Default for Table<K, V> {
    fn default() -> Self {
        Self::filled(V::default())
    }
}

impl<K: Id, V> Index<K> for Table<K, V> {
    type Output = V;

    fn index(&self, id: K) -> &V {
        self.items.get(id.index()).unwrap_or(&self.default)
    }
}

impl<K: Id, V: Clone> IndexMut<K> for Table<K, V> {
    fn index_mut(&mut self, id: K) -> &mut V {
        if id.index() >= self.items.len() {
            self.items.resize(id.index() + 1, self.default.clone());
        }
        &mut self.items[id.index()]
    }
}
