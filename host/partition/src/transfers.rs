//! The copies between devices that a placement needs.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Graph, NodeId, Table, ValueId};
use tenon_plugin_api::abi::DLDevice;

use crate::error::Result;
use crate::policy::{Policy, Target};
use crate::unit::Region;

/// A copy of a value into other memory.
pub(crate) struct Crossing {
    pub value: ValueId,
    pub from: DLDevice,
    pub to: DLDevice,
    /// The region that needs it, or none for an output.
    pub region: Option<usize>,
}

/// Those of a graph of regions whose inputs and outputs are in main memory, given where each region works.
pub(crate) fn crossings(graph: &Graph, memories: &[DLDevice]) -> Vec<Crossing> {
    let home =
        |value| graph.producer(value).map_or(DLDevice::CPU, |id| memories[tenon_ir::Id::index(id)]);
    let uses = graph.nodes().iter().enumerate().flat_map(|(index, region)| {
        region.inputs.iter().map(move |&value| (value, memories[index], Some(index)))
    });
    let (mut crossings, mut made) = (Vec::new(), FxHashSet::default());
    for (value, wanted, region) in
        uses.chain(graph.outputs.iter().map(|&it| (it, DLDevice::CPU, None)))
    {
        // Two devices meet only in main memory.
        for (from, to) in [(home(value), DLDevice::CPU), (DLDevice::CPU, wanted)] {
            if home(value) != wanted
                && from != to
                && made.insert((value, to.device_type, to.device_id))
            {
                crossings.push(Crossing { value, from, to, region });
            }
        }
    }
    crossings
}

/// Regions on one device that feed each other, so that nothing is copied between them.
pub(crate) struct Island {
    pub regions: Vec<usize>,
    /// What it exchanges with other nodes. A model's inputs and outputs may lie on the device already.
    pub bytes: u64,
}

pub(crate) fn islands(graph: &Graph, regions: &[Region], policy: &Policy) -> Result<Vec<Island>> {
    let memory = |region: &Region| policy.memory(region.target);
    let memories = regions.iter().map(memory).collect::<Result<Vec<_>>>()?;
    if memories.iter().all(|&it| it == DLDevice::CPU) {
        return Ok(Vec::new());
    }
    let mut owners = Table::<NodeId, usize>::default();
    regions.iter().enumerate().for_each(|(index, it)| it.nodes().for_each(|id| owners[id] = index));
    let mut edges = vec![Vec::new(); regions.len()];
    for (id, &value) in
        graph.node_ids().flat_map(|id| graph[id].inputs.iter().map(move |it| (id, it)))
    {
        if let Some(producer) = graph.producer(value) {
            edges[owners[producer]].push((owners[id], value));
            edges[owners[id]].push((owners[producer], value));
        }
    }
    let mut is_seen = Vec::from_iter(memories.iter().map(|&it| it == DLDevice::CPU));
    let mut islands = Vec::new();
    for first in 0..regions.len() {
        if std::mem::replace(&mut is_seen[first], true) {
            continue;
        }
        let (mut members, mut exchanged, mut next) = (vec![first], FxHashMap::default(), 0);
        while let Some(&member) = members.get(next) {
            for &(other, value) in &edges[member] {
                if memories[other] != memories[first] {
                    exchanged.insert(value, graph.hint(value).byte_size() as u64);
                } else if !std::mem::replace(&mut is_seen[other], true) {
                    members.push(other);
                }
            }
            next += 1;
        }
        islands.push(Island { regions: members, bytes: exchanged.values().sum() });
    }
    Ok(islands)
}

impl Policy {
    /// The memory that a target's tensors are in.
    pub(crate) fn memory(&self, target: Target) -> Result<DLDevice> {
        Ok(self.backend(target).map_or(Ok(DLDevice::CPU), |backend| backend.memory())?)
    }
}
