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
use parking_lot::Mutex;
use std::collections::BTreeMap;

struct Allocation {
    memory: Memory,
    /// More than 1 while a buffer of a closed device has the same address. Their frees can't be
    /// told apart, so the last one counts.
    owners: u32,
}

/// By the address of their lowest byte.
static ALLOCATIONS: Mutex<BTreeMap<u64, Allocation>> = Mutex::new(BTreeMap::new());

#[inline]
pub(super) fn remember(device: &Device, memory: Memory) -> Result<u64> {
    let native = match order::was_shared() {
        true => device.export_buffer(memory.buffer)?,
        false => device.pin_buffer(memory.buffer)?,
    };
    let memory = Memory { address: native.handle + native.offset, ..memory };
    let mut allocations = ALLOCATIONS.lock();
    let allocation = allocations.entry(memory.address).or_insert(Allocation { memory, owners: 0 });
    *allocation = Allocation { memory, owners: allocation.owners + 1 };
    Ok(memory.address + memory.origin)
}

#[inline]
pub(super) fn recall(buffer: &HalideBuffer) -> Option<Memory> {
    let field = buffer.device;
    let below = ALLOCATIONS.lock().range(..=field).next_back().map(|(_, below)| below.memory);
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
    let Some((&address, allocation)) = allocations.range_mut(..=field).next_back() else {
        return false;
    };
    if field - address != allocation.memory.origin {
        return false;
    }
    allocation.owners -= 1;
    allocation.owners == 0 && allocations.remove(&address).is_some()
}

/// Has recordings capture what other code writes to the allocations that are live now.
pub(super) fn share_all() {
    let all: Vec<_> = ALLOCATIONS.lock().values().map(|allocation| allocation.memory).collect();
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
