//! Copies between the sides of Halide's buffers. None of them changes a dirty flag.

use super::call::HalideCall;
use super::loans::Loans;
use super::memory::BufferMemory;
use crate::abi::error::{Result, bail};
use crate::abi::shape::Shape;
use crate::abi::types::HalideBuffer;
use maar_plugin_abi::Region;

/// The host memory that a copy between two devices goes through.
const BOUNCE_BYTES: u64 = 16 << 20;

/// One end of a copy. A host pointer is that of a Halide buffer, which holds its elements.
#[derive(Clone, Copy)]
enum End {
    Host(*mut u8),
    Device(HalideCall, BufferMemory),
}

fn host(buffer: &HalideBuffer) -> Result<End> {
    if buffer.host.is_null() {
        bail!(HostIsNull: "the buffer has no host side");
    }
    Ok(End::Host(buffer.host))
}

impl HalideCall {
    /// The buffer's device side, on whichever of Maar's APIs it is.
    fn device(&self, buffer: &HalideBuffer) -> Result<End> {
        let call =
            self.interface_at(buffer.interface).map_or(*self, |interface| self.through(interface));
        Ok(End::Device(call, call.memory(buffer)?))
    }

    pub(crate) fn upload(&self, buffer: &mut HalideBuffer) -> Result<()> {
        // Halide marks some buffers that have only a device side as dirty on the host.
        let only_on_device = buffer.device != 0 && buffer.host.is_null();
        self.allocate(buffer)?;
        if only_on_device { Ok(()) } else { self.update(buffer, true) }
    }

    pub(crate) fn download(&self, buffer: &HalideBuffer) -> Result<()> {
        self.update(buffer, false)
    }

    /// Copies a whole buffer from one of its sides to the other.
    fn update(&self, buffer: &HalideBuffer, to_device: bool) -> Result<()> {
        let shape = Shape::of(buffer);
        let region = shape.overlap(shape)?;
        if region.is_empty() {
            return Ok(());
        }
        let (host, device) = (host(buffer)?, self.device(buffer)?);
        if to_device { transfer(host, device, region) } else { transfer(device, host, region) }
    }

    /// Copies the elements that two buffers share, from the source's newer side.
    pub(crate) fn copy(
        &self,
        from: &HalideBuffer,
        to: &HalideBuffer,
        to_device: bool,
    ) -> Result<()> {
        let region = Shape::of(from).overlap(Shape::of(to))?;
        // The target's other side is about to be declared stale, so what the copy doesn't replace
        // must come over first.
        let stale =
            if to_device { to.host_dirty() && !to.host.is_null() } else { to.device_dirty() };
        if stale
            && !Shape::of(from).covers(Shape::of(to))
            && self.interface_at(to.interface).is_some()
        {
            self.update(to, to_device)?;
        }
        if region.is_empty() {
            return Ok(());
        }
        let host_valid = !from.host.is_null() && (from.device == 0 || !from.device_dirty());
        let device_valid = self.interface_at(from.interface).is_some() && !from.host_dirty();
        let source = match host_valid && !(to_device && device_valid) {
            true => host(from)?,
            false => self.device(from)?,
        };
        transfer(source, if to_device { self.device(to)? } else { host(to)? }, region)
    }
}

/// `region` counts from the two buffers' origins, and holds only their elements.
fn transfer(source: End, target: End, mut region: Region) -> Result<()> {
    if let End::Device(_, memory) = source {
        region.source_offset += memory.origin as i64;
    }
    if let End::Device(_, memory) = target {
        region.target_offset += memory.origin as i64;
    }
    // SAFETY: the rows on the host are elements of a Halide buffer, or lie in a `Vec` of their size.
    let write = |source: *const u8, call: HalideCall, to: BufferMemory, region: &Region| unsafe {
        call.on(to.which(), |open| {
            Loans::during(call.devices(), open, |loans| {
                open.device.write_raw(source, loans.buffer(&to)?, region)
            })
        })
    };
    // SAFETY: as above.
    let read = |call: HalideCall, from: BufferMemory, target: *mut u8, region: &Region| unsafe {
        call.on(from.which(), |open| {
            Loans::during(call.devices(), open, |loans| {
                open.device.read_raw(loans.buffer(&from)?, target, region)
            })
        })
    };
    match (source, target) {
        (End::Host(from), End::Host(to)) => copy_on_host(from, to, &region.simplified()),
        (End::Host(from), End::Device(call, to)) => write(from, call, to, &region)?,
        (End::Device(call, from), End::Host(to)) => read(call, from, to, &region)?,
        (End::Device(reader, from), End::Device(writer, to)) => {
            let together = from.serial == to.serial || from.serial == 0 || to.serial == 0;
            if std::ptr::eq(reader.interface.service, writer.interface.service) && together {
                return writer.on(if to.serial == 0 { from } else { to }.which(), |open| {
                    Loans::during(writer.devices(), open, |loans| {
                        open.device.copy(loans.buffer(&from)?, loans.buffer(&to)?, &region)
                    })
                });
            }
            let mut bounce = vec![0; region.bytes().min(BOUNCE_BYTES) as usize];
            for piece in region.simplified().pieces(BOUNCE_BYTES) {
                read(reader, from, bounce.as_mut_ptr(), &piece.gathering(0))?;
                write(bounce.as_ptr(), writer, to, &piece.scattering(0))?;
            }
        }
    }
    Ok(())
}

fn copy_on_host(source: *const u8, target: *mut u8, region: &Region) {
    let (from, to) = (region.source_span(), region.target_span());
    let distance = target.addr().wrapping_sub(source.addr()) as i64;
    let apart = from.end <= to.start + distance || to.end + distance <= from.start;
    // SAFETY: the rows are elements of Halide buffers, and no one copy has rows that overlap.
    unsafe {
        if apart {
            return region.copy(source, target);
        }
        let mut between = vec![0; region.bytes() as usize];
        region.gathering(0).copy(source, between.as_mut_ptr());
        region.scattering(0).copy(between.as_ptr(), target);
    }
}
