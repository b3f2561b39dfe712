//! Buffers, views and fills.

use maar_host::abi::*;

use super::{pattern, row};
use crate::conform::api::Device;
use crate::conform::outcome::{Outcome, optional, refused, same};

cases!(Device:
    buffers_of_any_size_keep_their_bytes,
    zeroed_buffers_read_as_zeros_though_memory_is_reused,
    an_impossible_size_is_out_of_memory,
    views_share_their_parents_bytes,
    a_view_outlives_its_parent,
    a_view_must_lie_inside_its_parent,
    fills_touch_only_their_range,
    a_freed_handle_stays_stale,
    trimming_keeps_live_buffers,
    registered_host_memory_is_copied_like_any_other,
    a_started_read_has_the_bytes_of_its_moment,
);

fn buffers_of_any_size_keep_their_bytes(device: Device) -> Outcome {
    let sizes = [0, 1, 2, 3, 5, 255, 256, 257, 4097, 65_537, (1 << 20) + 3];
    let contents = sizes.map(|bytes| pattern(bytes, bytes as u64));
    let buffers = contents.iter().map(|bytes| device.upload(bytes)).collect::<Outcome<Vec<_>>>()?;
    for (buffer, bytes) in buffers.into_iter().zip(contents) {
        device.holds(buffer, &bytes, &format!("a buffer of {} bytes", bytes.len()))?;
        device.free(buffer)?;
    }
    Ok(())
}

fn zeroed_buffers_read_as_zeros_though_memory_is_reused(device: Device) -> Outcome {
    for bytes in [13, 4096, 300_001] {
        for written in [0, 5] {
            device.free(device.upload(&vec![0xff; bytes])?)?;
            let buffer = device.allocate(bytes as u64, MAAR_BUFFER_ZEROED)?;
            let mut expected = vec![0; bytes];
            expected[3..3 + written].fill(9);
            device.write(&expected, device.view(buffer, 3, 5)?, &row(3, 0, written))?;
            device.holds(buffer, &expected, "a zeroed buffer")?;
        }
    }
    refused(device.allocate(16, 1 << 31), MAAR_INVALID_ARGUMENT, "an unknown flag")
}

fn an_impossible_size_is_out_of_memory(device: Device) -> Outcome {
    for bytes in [1 << 50, 1 << 63, u64::MAX] {
        refused(device.allocate(bytes, 0), MAAR_OUT_OF_MEMORY, "an impossible allocation")?;
    }
    device.holds(device.upload(&[1, 2])?, &[1, 2], "the next allocation")
}

fn views_share_their_parents_bytes(device: Device) -> Outcome {
    let mut expected = pattern(1000, 1);
    let parent = device.upload(&expected)?;
    let view = device.view(parent, 101, 500)?;
    let inner = device.view(view, 7, 33)?;
    device.holds(inner, &expected[108..141], "a view of a view")?;
    device.fill(inner, 1, 30, 0xaa)?;
    expected[109..139].fill(0xaa);
    device.holds(view, &expected[101..601], "a view, after a fill of its view")?;
    device.free(view)?;
    device.free(inner)?;
    device.holds(parent, &expected, "the parent, after its views were freed")
}

fn a_view_outlives_its_parent(device: Device) -> Outcome {
    let bytes = pattern(4096, 1);
    let parent = device.upload(&bytes)?;
    let view = device.view(parent, 1000, 2000)?;
    device.free(parent)?;
    device.upload(&[0; 4096])?;
    device.holds(view, &bytes[1000..3000], "a view whose parent was freed")
}

fn a_view_must_lie_inside_its_parent(device: Device) -> Outcome {
    let parent = device.view(device.allocate(1000, 0)?, 0, 100)?;
    device.view(parent, 100, 0)?;
    for (offset, bytes) in [(0, 101), (100, 1), (101, 0), (u64::MAX, 2), (2, u64::MAX)] {
        let what = format!("{bytes} bytes at {offset} of 100");
        refused(
            device.view(parent, offset, bytes),
            MAAR_INVALID_ARGUMENT,
            &format!("a view of {what}"),
        )?;
        refused(
            device.fill(parent, offset, bytes, 0),
            MAAR_INVALID_ARGUMENT,
            &format!("a fill of {what}"),
        )?;
    }
    Ok(())
}

fn fills_touch_only_their_range(device: Device) -> Outcome {
    let mut expected = pattern(16_000, 1);
    let buffer = device.upload(&expected)?;
    let lengths = [0, 1, 2, 3, 4, 7, 130];
    let ranges = (0..5).flat_map(|offset| lengths.map(|bytes| (offset, bytes)));
    for (index, (offset, bytes)) in ranges.enumerate() {
        let start = index * 256 + offset;
        device.fill(buffer, start as u64, bytes as u64, index as u8)?;
        expected[start..start + bytes].fill(index as u8);
    }
    device.holds(buffer, &expected, "a buffer after fills")
}

fn a_freed_handle_stays_stale(device: Device) -> Outcome {
    let stale = device.allocate(64, 0)?;
    device.free(stale)?;
    for _ in 0..300 {
        let buffer = device.allocate(64, 0)?;
        check!(buffer != stale, "a freed buffer's handle was given out again");
        device.free(buffer)?;
    }
    let (live, region) = (device.allocate(64, 0)?, row(0, 0, 4));
    for handle in [stale, 0, u64::MAX, device.handle] {
        let calls = [
            device.free(handle),
            device.view(handle, 0, 4).map(drop),
            device.fill(handle, 0, 4, 0),
            device.write(&[0; 4], handle, &region),
            device.read(handle, &mut [0; 4], &region),
            device.copy(handle, live, &region),
            device.copy(live, handle, &region),
        ];
        for call in calls {
            refused(call, MAAR_INVALID_HANDLE, &format!("the buffer handle {handle:#x}"))?;
        }
    }
    Ok(())
}

fn trimming_keeps_live_buffers(device: Device) -> Outcome {
    device.trim()?;
    let bytes = pattern(5000, 1);
    let (kept, freed) = (device.upload(&bytes)?, device.allocate(8 << 20, 0)?);
    device.fill(freed, 0, 1 << 20, 1)?;
    device.free(freed)?;
    device.trim()?;
    device.holds(kept, &bytes, "a buffer after trim")?;
    device.free(kept)?;
    device.trim()?;
    if device.table().counters.is_some() {
        let pooled = device.counters()?.remove("pooled_bytes").unwrap_or(0);
        check_eq!(pooled, 0, "pooled_bytes, with all freed and trimmed");
    }
    Ok(())
}

fn registered_host_memory_is_copied_like_any_other(device: Device) -> Outcome {
    /// A multiple of every page size.
    const PAGE: usize = 64 << 10;
    const BYTES: usize = 8 * PAGE;
    let table = device.table();
    let pair = table.register_host_memory.is_some() == table.unregister_host_memory.is_some();
    check!(pair, "the plugin has only one of register_host_memory and unregister_host_memory");
    // Leaked, so that it outlives the device even if the case fails.
    let memory = vec![0u8; BYTES + PAGE].leak();
    let skip = memory.as_ptr().align_offset(PAGE);
    let memory = &mut memory[skip..skip + BYTES];
    let start = memory.as_mut_ptr().cast();
    // SAFETY: the memory is never freed.
    let register =
        |bytes| unsafe { call!(table, register_host_memory(device.handle, start, bytes)) };
    // SAFETY: no copy is in progress.
    let unregister = || unsafe { call!(table, unregister_host_memory(device.handle, start)) };
    optional(register(BYTES as u64))?;

    let bytes = pattern(BYTES - 8, 1);
    let buffer = device.allocate(bytes.len() as u64, 0)?;
    memory[3..][..bytes.len()].copy_from_slice(&bytes);
    device.write(memory, buffer, &row(3, 0, bytes.len()))?;
    memory.fill(0);
    device.read(buffer, memory, &row(0, 5, bytes.len()))?;
    same(memory, &[&[0; 5], &bytes[..], &[0; 3]].concat(), "registered memory after a round trip")?;
    unregister()?;
    refused(unregister(), MAAR_INVALID_ARGUMENT, "unregistering twice")?;
    refused(register(100), MAAR_INVALID_ARGUMENT, "registering part of a page")
}

fn a_started_read_has_the_bytes_of_its_moment(device: Device) -> Outcome {
    const PAGE: usize = 64 << 10;
    // SAFETY: that is the extension's table.
    let reads: MaarReadsExtension = unsafe { device.module.extension(c"maar.reads") }?;
    // Leaked, so that it outlives the device even if the case fails.
    let memory = vec![0u8; 3 * PAGE].leak().as_mut_ptr();
    let registered = memory.wrapping_add(memory.align_offset(PAGE));
    let (table, ordinary) = (device.table(), registered.wrapping_add(PAGE));
    // SAFETY: the memory is never freed. Where it can't be registered, it is ordinary too.
    let is_registered = unsafe {
        call!(table, register_host_memory(device.handle, registered.cast(), PAGE as u64))
    }
    .is_ok();
    let start = |buffer, target: *mut u8, bytes| {
        let region = row(0, 1, bytes);
        // SAFETY: each target has a page, which is left alone until the read is complete.
        unsafe { call!(reads, start_read(device.handle, buffer, target.cast(), &region.as_raw())) }
    };
    for (seed, target) in [(1, ordinary), (2, registered), (3, registered)] {
        let bytes = pattern(5001, seed);
        let buffer = device.upload(&bytes)?;
        refused(start(buffer, target, 5002), MAAR_INVALID_ARGUMENT, "a read beyond its buffer")?;
        start(buffer, target, 5001)?;
        device.fill(buffer, 0, 5001, 0)?;
        device.free(buffer)?;
        match seed == 3 && is_registered {
            // SAFETY: it waits for the read.
            true => unsafe { call!(table, unregister_host_memory(device.handle, target.cast())) }?,
            false => device.sync()?,
        }
        // SAFETY: the read is complete.
        same(unsafe { std::slice::from_raw_parts(target.add(1), 5001) }, &bytes, "the bytes")?;
    }
    Ok(())
}
