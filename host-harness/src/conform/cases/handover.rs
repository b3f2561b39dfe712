//! The extension "maar.handover", between two logical devices of the plugin.

use std::os::fd::{FromRawFd, OwnedFd};

use maar_host::abi::*;

use super::pattern;
use crate::conform::api::{Device, output};
use crate::conform::outcome::{Outcome, optional, refused};

cases!(Device:
    buffers_keep_their_bytes_and_the_rest_joins_the_pool,
    the_giver_can_take_its_memory_back,
    foreign_memory_and_senseless_claims_are_refused,
);

#[derive(Clone, Copy)]
struct Side(MaarHandoverExtension, Device);

// SAFETY, for each call below: the results are writable, and the structs as long as they say.
impl Side {
    fn of(device: Device) -> Outcome<Self> {
        // SAFETY: that is the extension's table.
        Ok(Self(unsafe { device.module.extension(c"maar.handover") }?, device))
    }

    fn locate(self, buffer: MaarBuffer) -> Outcome<(u64, u64)> {
        // SAFETY: see above.
        output(|out: *mut (u64, u64)| unsafe {
            call!(self.0, locate(self.1.handle, buffer, &raw mut (*out).0, &raw mut (*out).1))
        })
    }

    fn export(self, buffer: MaarBuffer) -> Outcome<(MaarSharedMemory, OwnedFd)> {
        let mut shared =
            MaarSharedMemory { size: size_of::<MaarSharedMemory>(), fd: -1, ..Default::default() };
        let out = &raw mut shared;
        // SAFETY: see above.
        optional(unsafe { call!(self.0, export_memory(self.1.handle, buffer, out)) })?;
        check!(shared.fd >= 0, "export_memory succeeded, and gave no descriptor");
        // SAFETY: the descriptor is the caller's.
        Ok((shared, unsafe { OwnedFd::from_raw_fd(shared.fd) }))
    }

    fn import(self, shared: &MaarSharedMemory) -> Outcome<u64> {
        // SAFETY: see above.
        output(|out| unsafe { call!(self.0, import_memory(self.1.handle, shared, out)) })
    }

    fn claim(self, memory: u64, offset: u64, bytes: u64) -> Outcome<MaarBuffer> {
        // SAFETY: see above.
        output(|out| unsafe { call!(self.0, claim(self.1.handle, memory, offset, bytes, out)) })
    }

    fn release(self) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.0, release(self.1.handle)) }
    }

    fn acquire(self) -> Outcome {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.0, acquire(self.1.handle)) }
    }

    fn with_taker(self, work: impl FnOnce(Self) -> Outcome) -> Outcome {
        self.1.module.open(&[])?.close_after(|device| work(Self(self.0, device)))
    }
}

fn buffers_keep_their_bytes_and_the_rest_joins_the_pool(device: Device) -> Outcome {
    let (giver, bytes) = (Side::of(device)?, pattern(1000, 1));
    let stale = device.upload(&bytes)?;
    let written = device.upload(&bytes)?;
    device.free(stale)?;
    let zeroed = device.allocate(1000, MAAR_BUFFER_ZEROED)?;
    let (memory, offset) = giver.locate(written)?;
    check_eq!(giver.locate(device.view(written, 7, 9)?)?, (memory, offset + 7), "a view's place");
    giver.with_taker(|taker| {
        let (mut imported, mut taken) = (std::collections::BTreeMap::new(), Vec::new());
        for buffer in [written, zeroed] {
            let (memory, offset) = giver.locate(buffer)?;
            let name = match imported.get(&memory) {
                Some(&name) => name,
                None => taker.import(&giver.export(buffer)?.0)?,
            };
            imported.insert(memory, name);
            taken.push(taker.claim(name, offset, 1000)?);
        }
        device.fill(written, 0, 4, 9)?;
        giver.release()?;
        taker.acquire()?;
        for _ in 0..20 {
            taker.1.upload(&[7; 1000])?;
        }
        taker.1.holds(
            taken[0],
            &[&[9; 4], &bytes[4..]].concat(),
            "a buffer that was taken over",
        )?;
        taker.1.holds(taken[1], &[0; 1000], "a zeroed buffer that was taken over")
    })
}

fn the_giver_can_take_its_memory_back(device: Device) -> Outcome {
    let (giver, bytes) = (Side::of(device)?, pattern(1000, 2));
    let buffer = device.upload(&bytes)?;
    giver.with_taker(|taker| {
        let memory = taker.import(&giver.export(buffer)?.0)?;
        taker.claim(memory, giver.locate(buffer)?.1, 1000)?;
        taker.1.upload(&[7; 1000])?;
        giver.release()
    })?;
    giver.acquire()?;
    device.holds(buffer, &bytes, "a buffer whose handover was given up")
}

fn foreign_memory_and_senseless_claims_are_refused(device: Device) -> Outcome {
    let giver = Side::of(device)?;
    let buffer = device.allocate(1000, 0)?;
    let ((shared, _fd), (_, offset)) = (giver.export(buffer)?, giver.locate(buffer)?);
    device.free(buffer)?;
    refused(giver.locate(buffer), MAAR_INVALID_HANDLE, "locating a freed buffer")?;
    giver.with_taker(|taker| {
        let foreign = MaarSharedMemory { description: shared.description.map(|w| !w), ..shared };
        refused(taker.import(&foreign), MAAR_UNSUPPORTED, "another driver's memory")?;
        let memory = taker.import(&shared)?;
        taker.claim(memory, offset, 1000)?;
        for (at, bytes) in [(offset, 1), (shared.bytes, 1), (offset, u64::MAX)] {
            refused(
                taker.claim(memory, at, bytes),
                MAAR_INVALID_ARGUMENT,
                "bytes that aren't free",
            )?;
        }
        taker.acquire()?;
        refused(taker.claim(memory, offset, 1), MAAR_INVALID_HANDLE, "a claim after acquire")
    })
}
