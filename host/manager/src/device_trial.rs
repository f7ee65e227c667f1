//! Tries each function of a device as the host will use it.
#![allow(unsafe_code)]

use std::ptr;

use tenon_plugin_api::abi::Direction;
use tenon_plugin_api::{Result, ensure};

use crate::DeviceTable;

impl DeviceTable {
    /// Fails with the first promise of `tenon.device` that it is found to break.
    pub fn conform(&self) -> Result<()> {
        ensure!(
            self.allocate(1 << 60).is_err(),
            "`allocate` gives an exbibyte: it must fail once memory runs out"
        );
        for bytes in [1, 777, 1 << 20] {
            self.pass_round(bytes)
                .map_err(|why| why.context(format_args!("copying {bytes} bytes")))?;
        }
        Ok(())
    }

    /// Takes bytes to the device, within it to the middle of an allocation, and back on a second stream.
    fn pass_round(&self, bytes: usize) -> Result<()> {
        const MARGIN: usize = 256;
        let data = Vec::from_iter((0..bytes).map(|at| (at % 251) as u8));
        let (mut expected, mut found) =
            (vec![0xff; bytes + 2 * MARGIN], vec![0; bytes + 2 * MARGIN]);
        let places = [self.allocate(bytes)?, self.allocate(found.len())?];
        let [first, second] =
            places.each_ref().map(|it| ptr::with_exposed_provenance_mut::<u8>(it.address));
        let (mut stream, mut other) = (self.stream()?, self.stream()?);
        // SAFETY: each place is large enough, and outlives the streams.
        unsafe {
            stream.copy(second, expected.as_ptr(), expected.len(), Direction::TO_DEVICE)?;
            stream.copy(first, data.as_ptr(), bytes, Direction::TO_DEVICE)?;
            stream.copy(second.wrapping_add(MARGIN), first, bytes, Direction::WITHIN_DEVICE)?;
            stream.wait()?;
            other.copy(found.as_mut_ptr(), second, found.len(), Direction::FROM_DEVICE)?;
        }
        other.wait()?;
        expected[MARGIN..][..bytes].copy_from_slice(&data);
        ensure!(
            found == expected,
            "other bytes come back from the device once `wait` has returned"
        );
        Ok(())
    }
}
