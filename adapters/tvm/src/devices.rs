//! TVM's numbered devices, each opened when first used, and each thread's active one.

use crate::error::{Error, Result};
use maar_host::abi::{MAAR_NO_DEVICE, MAAR_UNSUPPORTED};
use maar_host::{Device, Mark, Properties, Session};
use std::cell::Cell;
use std::sync::OnceLock;

/// Never closed, because TVM frees tensors up to the last static destructor.
static DEVICES: OnceLock<Box<[OnceLock<Device>]>> = OnceLock::new();

thread_local! {
    static ACTIVE: Cell<i32> = const { Cell::new(0) };
    static SYNC_IS_NEEDLESS: Cell<bool> = const { Cell::new(false) };
}

fn session() -> Result<Session> {
    Ok(Session::shared("vulkan")?)
}

/// Fills a cell without holding it meanwhile, so that a failure can be retried. Where threads
/// race, the losers' values are dropped.
#[inline]
pub(crate) fn fill_once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

#[inline]
fn slots() -> Result<&'static [OnceLock<Device>]> {
    let list = || Ok(session()?.devices()?.iter().map(|_| OnceLock::new()).collect());
    Ok(fill_once(&DEVICES, list)?)
}

#[inline]
fn slot(index: i32) -> Result<&'static OnceLock<Device>> {
    let slots = slots()?;
    match usize::try_from(index).ok().and_then(|index| slots.get(index)) {
        Some(slot) => Ok(slot),
        None => Err(Error::NoSuchDevice { index, count: slots.len() }),
    }
}

pub(crate) fn count() -> Result<usize> {
    Ok(slots()?.len())
}

/// A machine with no driver has no device. Any other failure is the user's to mend.
pub(crate) fn exists(index: i32) -> Result<bool> {
    match slot(index) {
        Ok(_) => Ok(true),
        Err(Error::NoSuchDevice { .. }) => Ok(false),
        Err(Error::Host(error)) if error.status == MAAR_NO_DEVICE => Ok(false),
        Err(error) => Err(error),
    }
}

#[inline]
pub(crate) fn get(index: i32) -> Result<&'static Device> {
    fill_once(slot(index)?, || Ok(session()?.open(index as u32, &[])?))
}

/// Opens no device, so that a program that only compiles holds none.
pub(crate) fn describe(index: i32) -> Result<Properties> {
    if let Some(device) = slot(index)?.get() {
        return Ok(device.properties()?);
    }
    let listed = session()?.devices()?;
    let count = listed.len();
    listed.into_iter().nth(index as usize).ok_or(Error::NoSuchDevice { index, count })
}

#[inline]
pub(crate) fn activate(index: i32) -> Result<()> {
    slot(index).map(|_| ACTIVE.set(index))
}

#[inline]
pub(crate) fn active() -> i32 {
    ACTIVE.get()
}

/// Says whether this thread's next sync has nothing to wait for.
#[inline]
pub(crate) fn set_sync_needless(needless: bool) {
    SYNC_IS_NEEDLESS.set(needless);
}

pub(crate) fn sync(index: i32) -> Result<()> {
    match slot(index)?.get() {
        Some(device) if !SYNC_IS_NEEDLESS.replace(false) => Ok(device.sync()?),
        _ => Ok(()),
    }
}

/// Set in a mark that is itself a time, taken on the host for a plugin that has no timestamps.
const HOST_TIME: u64 = 1 << 63;

pub(crate) fn mark(index: i32) -> Result<u64> {
    static EPOCH: OnceLock<std::time::Instant> = OnceLock::new();
    let device = get(index)?;
    match device.mark() {
        Err(error) if error.status == MAAR_UNSUPPORTED => {
            device.sync()?;
            Ok(HOST_TIME | EPOCH.get_or_init(std::time::Instant::now).elapsed().as_nanos() as u64)
        }
        mark => Ok(mark?.to_raw()),
    }
}

pub(crate) fn mark_time(index: i32, mark: u64) -> Result<u64> {
    if mark & HOST_TIME != 0 {
        return Ok(mark - HOST_TIME);
    }
    Ok(get(index)?.mark_time(Mark::from_raw(mark))?)
}
