//! The device's locks and its thread. Unit tests get shuttle's, which tries their interleavings.
//!
//! Locks are taken in this order, and none is held during a wait for the device or the compiler:
//!
//! 1. the module's `started`, then a device's slot;
//! 2. the device's state;
//! 3. a queue's turn, for one queue at a time;
//! 4. the resources;
//! 5. the observers, or a lock inside the back end.

#[cfg(test)]
pub(crate) use model::*;
#[cfg(not(test))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard, RwLock},
    std::thread,
};

/// Locks, spinning for up to about as long as a batch takes to record. Most holders need under a
/// microsecond, and a thread that sleeps costs whoever wakes it ten or more.
#[inline]
pub(crate) fn lock_eagerly<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cold]
    fn contend<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        let start = std::time::Instant::now();
        let mut pause = 4;
        while !cfg!(test) && start.elapsed().as_micros() < 200 {
            (0..pause).for_each(|_| std::hint::spin_loop());
            if let Some(guard) = mutex.try_lock() {
                return guard;
            }
            // Backing off keeps the state in the holder's cache, and lets it run if cores are few.
            if pause < 64 { pause *= 2 } else { thread::yield_now() }
        }
        mutex.lock()
    }
    mutex.try_lock().unwrap_or_else(|| contend(mutex))
}

#[cfg(test)]
mod model {
    pub(crate) use shuttle::sync::MutexGuard;
    use shuttle::sync::{RwLockReadGuard, RwLockWriteGuard};
    use std::time::Duration;

    pub(crate) mod thread {
        pub(crate) use shuttle::thread::{Builder, JoinHandle, Thread, park, yield_now};

        /// A long sleep never ends by itself, so that a lost wake-up shows.
        pub(crate) fn park_timeout(time: super::Duration) {
            if time.as_secs() > 0 { park() } else { yield_now() }
        }
    }

    #[derive(Default)]
    pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(shuttle::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }

        pub(crate) fn try_lock_for(&self, _: Duration) -> Option<MutexGuard<'_, T>> {
            Some(self.lock())
        }
    }

    pub(crate) struct RwLock<T>(shuttle::sync::RwLock<T>);

    impl<T> RwLock<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(shuttle::sync::RwLock::new(value))
        }

        pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
            self.0.read().unwrap()
        }

        pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
            self.0.write().unwrap()
        }
    }
}
