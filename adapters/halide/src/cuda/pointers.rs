//! A buffer's `device` field is the address of its first element, as in Halide's own runtime.
//!
//! Crops are arithmetic, and applications fill in the field themselves, so nothing is kept for a
//! buffer. An address either lies in one of Maar's allocations, or is borrowed for a single call.

use super::{SERVICE, order};
use crate::abi::HalideBuffer;
use crate::api::Memory;
use crate::devices::Open;
use crate::error::{Result, bail};
use crate::front::Call;
use crate::shape::{Shape, Span};
use maar_host::{Buffer, Device};
use maar_plugin_abi::MaarNativeBuffer;
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, VecDeque};

const MOST_SPARES: usize = 32;
const MOST_SPARE_BYTES: u64 = 32 << 20;

struct Allocation {
    memory: Memory,
    /// More than 1 while a buffer of a closed device has the same address. Their frees can't be
    /// told apart, so the last one counts.
    owners: u32,
}

struct Allocations {
    /// By the address of their lowest byte.
    all: BTreeMap<u64, Allocation>,
    /// Those that were freed lately, oldest first. Taking one again spares three calls of the
    /// plugin, which together take three times as long as Halide's own free list.
    spares: VecDeque<Memory>,
    spare_bytes: u64,
    keeps_spares: bool,
}

static ALLOCATIONS: Mutex<Allocations> = Mutex::new(Allocations {
    all: BTreeMap::new(),
    spares: VecDeque::new(),
    spare_bytes: 0,
    keeps_spares: false,
});

/// Begins or ends the keeping of spares.
pub(crate) fn keep_spares(keep: bool) {
    maar_host::on_spares_unwanted(free_spares);
    ALLOCATIONS.lock().keeps_spares = keep;
    free_spares();
}

pub(crate) fn free_spares() {
    let mut allocations = ALLOCATIONS.lock();
    let spares = std::mem::take(&mut allocations.spares);
    allocations.spare_bytes = 0;
    drop(allocations);
    spares.into_iter().for_each(free_spare);
}

fn free_spare(spare: Memory) {
    forget(spare.address + spare.origin);
    // Its device may have been closed since.
    _ = SERVICE.devices.enter(spare.serial, |open| open.device.free(spare.buffer));
}

/// Keeps the allocation of a buffer that is being freed, if it is worth that, and says so.
#[inline]
pub(crate) fn keep_spare(field: u64) -> bool {
    let mut allocations = ALLOCATIONS.lock();
    let Some(&Allocation { memory, owners: 1 }) = allocations.all.get(&field) else { return false };
    if !allocations.keeps_spares || memory.origin != 0 || memory.bytes > MOST_SPARE_BYTES / 2 {
        return false;
    }
    // A copy of the buffer's struct may be freed too.
    if allocations.spares.iter().all(|spare| spare.address != field) {
        allocations.spares.push_back(memory);
        allocations.spare_bytes += memory.bytes;
    }
    while (allocations.spares.len() > MOST_SPARES || allocations.spare_bytes > MOST_SPARE_BYTES)
        && let Some(oldest) = allocations.spares.pop_front()
    {
        allocations.spare_bytes -= oldest.bytes;
        MutexGuard::unlocked(&mut allocations, || free_spare(oldest));
    }
    true
}

/// The address of a spare that has exactly this span, on the device that the call asks for.
#[inline]
pub(crate) fn take_spare(call: &Call, span: Span) -> Option<u64> {
    let serial = (span.origin == 0).then(|| super::context::ordered_device(call))??;
    let mut allocations = ALLOCATIONS.lock();
    let fits = |spare: &Memory| (spare.serial, spare.bytes) == (serial, span.bytes);
    let at = allocations.spares.iter().rposition(fits)?;
    allocations.spare_bytes -= span.bytes;
    allocations.spares.remove(at).map(|spare| spare.address)
}

#[inline]
pub(super) fn remember(device: &Device, memory: Memory) -> Result<u64> {
    let native = match order::was_shared() {
        true => device.export_buffer(memory.buffer)?,
        false => device.pin_buffer(memory.buffer)?,
    };
    let memory = Memory { address: native.handle + native.offset, ..memory };
    let mut allocations = ALLOCATIONS.lock();
    let allocation =
        allocations.all.entry(memory.address).or_insert(Allocation { memory, owners: 0 });
    *allocation = Allocation { memory, owners: allocation.owners + 1 };
    Ok(memory.address + memory.origin)
}

#[inline]
pub(super) fn recall(buffer: &HalideBuffer) -> Option<Memory> {
    let field = buffer.device;
    let below = ALLOCATIONS.lock().all.range(..=field).next_back().map(|(_, below)| below.memory);
    if let Some(memory) = below
        && field - memory.address < memory.bytes.max(1)
        && SERVICE.devices.is_open(memory.serial)
    {
        return Some(Memory { origin: field - memory.address, ..memory });
    }
    let Span { bytes, origin } = Shape::of(buffer).span().ok()?;
    let (address, buffer) = (field.checked_sub(origin)?, Buffer::from_raw(0));
    Some(Memory { serial: 0, buffer, bytes, origin, wrapped: true, address })
}

/// Says whether the field was an allocation's own, and not a crop's or the application's.
#[inline]
pub(super) fn forget(field: u64) -> bool {
    let mut allocations = ALLOCATIONS.lock();
    let Some((&address, allocation)) = allocations.all.range_mut(..=field).next_back() else {
        return false;
    };
    if field - address != allocation.memory.origin {
        return false;
    }
    allocation.owners -= 1;
    allocation.owners == 0 && allocations.all.remove(&address).is_some()
}

/// Has recordings capture what other code writes to the allocations that are live now.
pub(super) fn share_all() {
    let all: Vec<_> = ALLOCATIONS.lock().all.values().map(|allocation| allocation.memory).collect();
    for memory in all {
        // Another thread may have freed it.
        _ = SERVICE.devices.enter(memory.serial, |open| open.device.export_buffer(memory.buffer));
    }
}

/// The address is checked when it is used: the call that wraps it may not know the context.
pub(crate) fn wrap(call: &Call, buffer: &mut HalideBuffer, address: u64) -> Result<()> {
    if address < Shape::of(buffer).span()?.origin {
        bail!("{address:#x} can't be the address of this buffer's first element");
    }
    order::note_sharing("it wrapped a pointer");
    (buffer.device, buffer.interface) = (address, &call.front.interface);
    Ok(())
}

/// The memory that one call on a device borrows, from the application or from another device.
pub(crate) struct Loans<'a> {
    open: &'a Open,
    buffers: Vec<Buffer>,
    /// Whether any is another device's, which knows nothing of this device's work on it.
    from_device: bool,
}

impl Loans<'_> {
    /// Runs `body`, which gets each of its buffers from [`Loans::buffer`].
    #[inline]
    pub(crate) fn during(open: &Open, body: impl FnOnce(&mut Loans) -> Result<()>) -> Result<()> {
        let mut loans = Loans { open, buffers: Vec::new(), from_device: false };
        let outcome = body(&mut loans);
        for buffer in loans.buffers {
            _ = open.device.free(buffer);
        }
        if loans.from_device { outcome.and(open.device.sync()) } else { outcome }
    }

    #[inline]
    pub(crate) fn buffer(&mut self, memory: &Memory) -> Result<Buffer> {
        if memory.serial == self.open.serial { Ok(memory.buffer) } else { self.borrow(memory) }
    }

    fn borrow(&mut self, memory: &Memory) -> Result<Buffer> {
        if memory.serial != 0 {
            SERVICE.devices.enter(memory.serial, |owner| owner.device.sync())?;
            self.from_device = true;
        }
        let (size, handle, bytes) = (size_of::<MaarNativeBuffer>(), memory.address, memory.bytes);
        let native = MaarNativeBuffer { size, handle, offset: 0, bytes };
        // SAFETY: the application keeps its memory until the stream's work on it is complete.
        let buffer = unsafe { self.open.device.wrap_buffer(&native) }?;
        self.buffers.push(buffer);
        Ok(buffer)
    }
}
