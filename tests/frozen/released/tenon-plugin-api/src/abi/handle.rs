//! Shared ownership across the boundary.

use std::ffi::c_void;
use std::ops::Deref;
use std::sync::Arc;

use abi_stable::StableAbi;

/// A counted reference to an object that only the side that made it can look into or free.
#[repr(C)]
#[derive(StableAbi)]
pub struct Handle {
    object: *const c_void,
    retain: unsafe extern "C" fn(*const c_void),
    release: unsafe extern "C" fn(*const c_void),
}

// SAFETY: `new` accepts only objects that are `Send + Sync`.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// Shares `object` with the other side.
    pub fn new<T: Send + Sync + 'static>(object: Arc<T>) -> Self {
        unsafe extern "C" fn retain<T>(object: *const c_void) {
            // SAFETY: a live handle holds one count of this `Arc<T>`.
            unsafe { Arc::increment_strong_count(object.cast::<T>()) }
        }
        unsafe extern "C" fn release<T>(object: *const c_void) {
            // A destructor that panics has nobody to report to.
            super::guard(|| {
                // SAFETY: the handle that is being dropped gives up its count.
                unsafe { Arc::decrement_strong_count(object.cast::<T>()) };
                Ok(())
            });
        }
        Self { object: Arc::into_raw(object).cast(), retain: retain::<T>, release: release::<T> }
    }

    /// The object.
    ///
    /// # Safety
    /// The handle must have been made by `Handle::new::<T>` on this side of the boundary.
    pub unsafe fn get<T>(&self) -> &T {
        // SAFETY: the caller vouches for the type, and the handle keeps the object alive.
        unsafe { &*self.object.cast() }
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        // SAFETY: the function was made for this object.
        unsafe { (self.retain)(self.object) };
        Self { ..*self }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the function was made for this object, and each handle releases once.
        unsafe { (self.release)(self.object) }
    }
}

/// Immutable bytes that either side may keep. Cloning copies nothing.
#[repr(C)]
#[derive(Clone, StableAbi)]
pub struct Blob {
    data: *const u8,
    len: usize,
    owner: Handle,
}

// SAFETY: the bytes are immutable, and their owner is `Send + Sync`.
unsafe impl Send for Blob {}
// SAFETY: as above.
unsafe impl Sync for Blob {}

impl Blob {
    /// Takes over whatever owns the bytes.
    pub fn new<T: AsRef<[u8]> + Send + Sync + 'static>(owner: T) -> Self {
        Self::shared(Arc::new(owner))
    }

    /// Shares whatever owns the bytes.
    pub fn shared<T: AsRef<[u8]> + Send + Sync + 'static>(owner: Arc<T>) -> Self {
        let bytes = T::as_ref(&owner);
        Self { data: bytes.as_ptr(), len: bytes.len(), owner: Handle::new(owner) }
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes were borrowed from the owner, which stays alive and in place.
        unsafe { std::slice::from_raw_parts(self.data, self.len) }
    }
}

impl AsRef<[u8]> for Blob {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
