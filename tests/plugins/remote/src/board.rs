//! The memory of one simulated device, which all backends in the process share.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon_plugin_api::sdk::{DLDevice, Direction};
use tenon_plugin_api::{Result, ensure, error};

/// No processor can map this address. Those after it are never used twice.
static NEXT_ADDRESS: AtomicUsize = AtomicUsize::new(0x4d << 56);
static BOARDS: Mutex<BTreeMap<i32, &Board>> = Mutex::new(BTreeMap::new());

pub struct Board {
    pub location: DLDevice,
    allocations: Mutex<BTreeMap<usize, Vec<u8>>>,
    /// The waits so far, and then the copies in each direction.
    counts: [AtomicUsize; 4],
}

/// How often a device has been waited for (0), or has copied in a direction (1 to 3).
#[unsafe(no_mangle)]
extern "C" fn remote_count(device: i32, what: usize) -> usize {
    Board::numbered(device).counts[what].load(Ordering::Relaxed)
}

impl Board {
    pub fn numbered(id: i32) -> &'static Self {
        let location = DLDevice::named("ext", id).expect("that is a type of device");
        let new = || {
            &*Box::leak(Box::new(Self {
                location,
                allocations: Mutex::default(),
                counts: Default::default(),
            }))
        };
        BOARDS.lock().unwrap().entry(id).or_insert_with(new)
    }

    pub fn count_wait(&self) -> usize {
        self.counts[0].fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn allocate(&self, bytes: usize, capacity: usize) -> Result<usize> {
        let mut allocations = self.allocations.lock().unwrap();
        let used: usize = allocations.values().map(Vec::len).sum();
        ensure!(used + bytes <= capacity, "out of memory");
        let address = NEXT_ADDRESS.fetch_add(bytes.next_multiple_of(256) + 256, Ordering::Relaxed);
        // These bytes are NaN.
        allocations.insert(address, vec![0xff; bytes]);
        Ok(address)
    }

    pub fn free(&self, address: usize) -> Result<()> {
        let freed = self.allocations.lock().unwrap().remove(&address);
        freed.map(drop).ok_or_else(|| error!("{address:#x} is not allocated"))
    }

    fn with<T>(&self, address: usize, len: usize, work: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        let mut allocations = self.allocations.lock().unwrap();
        let found = allocations.range_mut(..=address).next_back();
        let bytes =
            found.and_then(|(start, bytes)| bytes.get_mut(address - start..)?.get_mut(..len));
        bytes.map(work).ok_or_else(|| error!("the device has no {len} bytes at {address:#x}"))
    }

    pub fn read(&self, address: usize, len: usize) -> Result<Vec<u8>> {
        self.with(address, len, |bytes| bytes.to_vec())
    }

    pub fn write(&self, address: usize, new: &[u8]) -> Result<()> {
        self.with(address, new.len(), |bytes| bytes.copy_from_slice(new))
    }

    /// # Safety
    /// The place in main memory, if there is one, must hold `len` bytes that nothing else uses.
    pub unsafe fn copy(
        &self,
        (to, from): (usize, usize),
        len: usize,
        direction: Direction,
    ) -> Result<()> {
        self.counts[direction.0 as usize].fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller vouches for it.
        unsafe {
            match direction {
                Direction::TO_DEVICE => self
                    .write(to, std::slice::from_raw_parts(ptr::with_exposed_provenance(from), len)),
                Direction::FROM_DEVICE => self.with(from, len, |it| {
                    it.as_ptr().copy_to(ptr::with_exposed_provenance_mut(to), len)
                }),
                _ => self.write(to, &self.read(from, len)?),
            }
        }
    }
}
