//! Checks a list of steps, and gives each operand its address.

use rustc_hash::FxHashMap;
use tenon_plugin_api::memory::{Lifetime, MemoryPlan};
use tenon_plugin_api::sdk::KernelKind;
use tenon_plugin_api::{Result, ensure};

use super::{BufferId, Buffers, Home, Slot};

/// One call of a kernel. `S` is how an operand is named.
pub struct Step<K, S = Slot> {
    /// What [`Kernels::run`](super::Kernels::run) is given.
    pub kernel: K,
    /// What a profile calls the kernel.
    pub name: String,
    /// The model's node that it works for.
    pub node: String,
    /// Whether it computes or only moves data.
    pub kind: KernelKind,
    /// The operands that it only reads.
    pub reads: Vec<S>,
    /// The operands that it writes, each in a buffer that no other operand is in. One that it
    /// updates in place is listed here alone, and so is memory that it only works in.
    pub writes: Vec<S>,
}

/// The bytes of one operand: `len` of them, `offset` bytes into the home.
pub(super) struct Place {
    pub home: Home,
    pub offset: usize,
    pub len: usize,
}

/// Steps whose operands have places. Those that a step writes overlap none of its others.
pub(super) struct Plan<K> {
    pub steps: Vec<Step<K, Place>>,
    pub scratch_bytes: usize,
}

impl<K> Plan<K> {
    pub fn new(buffers: &Buffers, steps: Vec<Step<K>>) -> Result<Self> {
        let mut temporaries: FxHashMap<BufferId, usize> = FxHashMap::default();
        let mut lifetimes = Vec::new();
        for (time, step) in steps.iter().enumerate() {
            check(buffers, step).map_err(|error| error.context(&step.name))?;
            let used = step.reads.iter().chain(&step.writes).map(|slot| buffers.owner(slot.buffer));
            for buffer in used.filter(|&buffer| buffers.is_temporary(buffer)) {
                let index = *temporaries.entry(buffer).or_insert_with(|| {
                    let bytes = buffers.bytes(buffer);
                    lifetimes.push(Lifetime { bytes, first: time, last: time });
                    lifetimes.len() - 1
                });
                lifetimes[index].last = time;
            }
        }
        let memory = MemoryPlan::new(&lifetimes);
        let place = |slot: &Slot| {
            let temporary = temporaries.get(&buffers.owner(slot.buffer));
            Place {
                home: buffers.home(slot.buffer).clone(),
                offset: temporary.map_or(0, |&index| memory.offsets[index]) + slot.offset,
                len: buffers.bytes(slot.buffer) - slot.offset,
            }
        };
        let steps = steps.into_iter().map(|step| Step {
            reads: step.reads.iter().map(place).collect(),
            writes: step.writes.iter().map(place).collect(),
            kernel: step.kernel,
            name: step.name,
            node: step.node,
            kind: step.kind,
        });
        Ok(Self { steps: steps.collect(), scratch_bytes: memory.bytes })
    }
}

fn check<K>(buffers: &Buffers, step: &Step<K>) -> Result<()> {
    let operands = || step.reads.iter().chain(&step.writes);
    for slot in operands() {
        let bytes = buffers.bytes(slot.buffer);
        ensure!(slot.offset <= bytes, "an operand starts at byte {} of {bytes}", slot.offset);
    }
    for written in &step.writes {
        let writable = matches!(buffers.home(written.buffer), Home::Output(_) | Home::Scratch);
        ensure!(writable, "it writes to an input or a constant");
        let users =
            operands().filter(|slot| buffers.share_memory(slot.buffer, written.buffer)).count();
        ensure!(users == 1, "it writes to a buffer that another of its operands is in");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(reads: &[Slot], writes: &[Slot]) -> Step<()> {
        let (name, node) = ("kernel".into(), "node".into());
        let (reads, writes) = (reads.into(), writes.into());
        Step { kernel: (), name, node, kind: KernelKind::COMPUTE, reads, writes }
    }

    #[test]
    fn a_dead_temporary_gives_its_memory_to_a_later_one() {
        let mut buffers = Buffers::default();
        let slots: Vec<_> = (0..10).map(|_| buffers.add(128, Home::Scratch)).collect();
        let steps = slots.windows(2).map(|pair| step(&pair[..1], &pair[1..])).collect();
        assert_eq!(Plan::new(&buffers, steps).unwrap().scratch_bytes, 256);
    }

    #[test]
    fn a_view_keeps_its_buffer_alive() {
        let mut buffers = Buffers::default();
        let [whole, other, last] = [(); 3].map(|()| buffers.add(128, Home::Scratch));
        let half = Slot { offset: 64, ..whole };
        let steps = vec![step(&[], &[whole]), step(&[], &[other]), step(&[half, other], &[last])];
        let plan = Plan::new(&buffers, steps).unwrap();
        let view = &plan.steps[2].reads[0];
        assert_eq!((view.offset, view.len), (plan.steps[0].writes[0].offset + 64, 64));
        assert_eq!(plan.scratch_bytes, 384);
    }

    #[test]
    fn only_a_temporary_is_overwritten() {
        let mut buffers = Buffers::default();
        let input = buffers.add(64, Home::Input(0));
        let [first, second] = [(); 2].map(|()| buffers.add(64, Home::Scratch));
        assert!(!buffers.overwrite(input.buffer, first.buffer));
        assert!(buffers.overwrite(first.buffer, second.buffer));
        let steps = vec![step(&[input], &[first]), step(&[], &[second])];
        assert_eq!(Plan::new(&buffers, steps).unwrap().scratch_bytes, 64);
    }

    #[test]
    fn unsound_writes_are_refused() {
        let mut buffers = Buffers::default();
        let input = buffers.add(64, Home::Input(0));
        let temporary = buffers.add(64, Home::Scratch);
        let twins = [(); 2].map(|()| buffers.add(64, Home::Output(0)));
        for step in [step(&[], &[input]), step(&[temporary], &[temporary]), step(&[], &twins)] {
            assert!(Plan::new(&buffers, vec![step]).is_err());
        }
    }
}
