//! Maar's allocations, by their addresses.

use crate::abi::shape::Shape;
use crate::abi::types::HalideBuffer;
use crate::services::call::Service;
use crate::services::devices::Devices;
use crate::services::memory::BufferMemory;
use maar_host::Buffer;
use parking_lot::Mutex;
use std::collections::BTreeMap;

struct Allocation {
    memory: BufferMemory,
    /// More than 1 while a buffer of a closed device has the same address. Their frees can't be
    /// told apart, so the last one counts.
    owners: u32,
}

/// By the address of their lowest byte.
static ALLOCATIONS: Mutex<BTreeMap<u64, Allocation>> = Mutex::new(BTreeMap::new());

#[inline]
pub(super) fn remember(memory: BufferMemory) -> u64 {
    let mut allocations = ALLOCATIONS.lock();
    let allocation = allocations.entry(memory.address).or_insert(Allocation { memory, owners: 0 });
    *allocation = Allocation { memory, owners: allocation.owners + 1 };
    memory.address + memory.origin
}

#[inline]
pub(super) fn recall(devices: &Devices, buffer: &HalideBuffer) -> Option<BufferMemory> {
    let field = buffer.device;
    let below = ALLOCATIONS.lock().range(..=field).next_back().map(|(_, below)| below.memory);
    if let Some(memory) = below
        && field - memory.address < memory.bytes.max(1)
        && devices.is_open(memory.serial)
    {
        return Some(BufferMemory { origin: field - memory.address, ..memory });
    }
    let span = Shape::of(buffer).span().ok()?;
    let address = field.checked_sub(span.origin)?;
    Some(BufferMemory { wrapped: true, address, ..BufferMemory::new(0, Buffer::from_raw(0), span) })
}

/// Gives the memory if the field was an allocation's own, and not a crop's or the application's.
#[inline]
pub(super) fn forget(field: u64) -> Option<BufferMemory> {
    let mut allocations = ALLOCATIONS.lock();
    let (&address, allocation) = allocations.range_mut(..=field).next_back()?;
    if field - address != allocation.memory.origin {
        return None;
    }
    allocation.owners -= 1;
    (allocation.owners == 0).then(|| allocations.remove(&address))?.map(|last| last.memory)
}

/// Has recordings capture what other code writes to the allocations that are live now.
pub(super) fn share_all(service: &Service) {
    let all: Vec<_> = ALLOCATIONS.lock().values().map(|allocation| allocation.memory).collect();
    for memory in all {
        // Another thread may have freed it.
        _ = service.devices.enter(memory.serial, |open| open.device.export_buffer(memory.buffer));
    }
}
