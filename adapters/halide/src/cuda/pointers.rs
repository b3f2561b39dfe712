//! A buffer's `device` field is the address of its first element, as in Halide's own runtime.
//!
//! Crops are arithmetic, and applications fill in the field themselves, so nothing is kept for a
//! buffer. An address either lies in one of Maar's allocations, or is borrowed for a single call.

use super::{SERVICE, order};
use crate::abi::{Dirty, HalideBuffer};
use crate::api::Memory;
use crate::devices::Open;
use crate::error::{Result, bail};
use crate::front::Call;
use crate::shape::Shape;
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

pub(super) fn locate(device: &Device, buffer: Buffer) -> Result<u64> {
    let native = match order::was_shared() {
        true => device.export_buffer(buffer)?,
        false => device.pin_buffer(buffer)?,
    };
    Ok(native.handle + native.offset)
}

#[inline]
pub(super) fn remember(memory: Memory) -> u64 {
    let mut allocations = ALLOCATIONS.lock();
    let allocation = allocations.entry(memory.address).or_insert(Allocation { memory, owners: 0 });
    *allocation = Allocation { memory, owners: allocation.owners + 1 };
    memory.address + memory.origin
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
    let span = Shape::of(buffer).span().ok()?;
    let address = field.checked_sub(span.origin)?;
    Some(Memory { wrapped: true, address, ..Memory::new(0, Buffer::from_raw(0), span) })
}

/// Gives the memory if the field was an allocation's own, and not a crop's or the application's.
#[inline]
pub(super) fn forget(field: u64) -> Option<Memory> {
    let mut allocations = ALLOCATIONS.lock();
    let (&address, allocation) = allocations.range_mut(..=field).next_back()?;
    if field - address != allocation.memory.origin {
        return None;
    }
    allocation.owners -= 1;
    (allocation.owners == 0).then(|| allocations.remove(&address))?.map(|last| last.memory)
}

pub(super) fn view(
    call: &Call,
    parent: &HalideBuffer,
    offset: i128,
    view: &mut HalideBuffer,
) -> Result<()> {
    call.memory(parent)?;
    let offset = if Shape::of(view).span()?.bytes == 0 { 0 } else { offset as u64 };
    (view.device, view.interface) = (parent.device.wrapping_add(offset), &call.front.interface);
    // Halide's own CUDA runtime passes this on, though its Vulkan one leaves it to the caller.
    if parent.device_dirty() {
        view.set_dirty(Dirty::Device);
    }
    Ok(())
}

/// Has recordings capture what other code writes to the allocations that are live now.
pub(super) fn share_all() {
    SERVICE.free_spares();
    let all: Vec<_> = ALLOCATIONS.lock().values().map(|allocation| allocation.memory).collect();
    for memory in all {
        // Another thread may have freed it.
        _ = SERVICE.devices.enter(memory.serial, |open| open.device.export_buffer(memory.buffer));
    }
}

/// The address is checked when it is used: the call that wraps it may not know the context.
pub(super) fn wrap(call: &Call, buffer: &mut HalideBuffer, address: u64) -> Result<()> {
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
        // The plugin reads a buffer's alignment from its offset.
        let (size, offset) = (size_of::<MaarNativeBuffer>(), memory.address % 16);
        let native =
            MaarNativeBuffer { size, handle: memory.address - offset, offset, bytes: memory.bytes };
        // SAFETY: the application keeps its memory until the stream's work on it is complete.
        let buffer = unsafe { self.open.device.wrap_buffer(&native) }?;
        self.buffers.push(buffer);
        Ok(buffer)
    }
}
