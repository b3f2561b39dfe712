//! Ordinary calls.

use crate::common::*;
use crate::*;
use maar_host::abi::*;
use maar_host::{Buffer, Kernel};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: `GlobalAlloc` has the caller pass a layout whose size is not 0.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `GlobalAlloc` has the caller pass what `alloc` gave for this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_kernel_runs_on_a_view() {
    let (_, device) = open("vulkan");
    let buffer = device.allocate_zeroed(512).unwrap();
    add(&device, add_kernel(&device), device.view(buffer, 256, 256).unwrap(), 3).unwrap();
    assert_eq!(
        download(&device, buffer, 512),
        [[0; 4].repeat(64), 3_u32.to_ne_bytes().repeat(64)].concat()
    );
}

#[test]
fn launches_and_allocations_take_no_heap_memory_in_the_host() {
    let (session, device) = open("null");
    let kernel = add_kernel(&device);
    let allocations = || {
        let before = ALLOCATIONS.get();
        for _ in 0..100 {
            let buffer = device.allocate(256).unwrap();
            add(&device, kernel, buffer, 1).unwrap();
            device.free(buffer).unwrap();
        }
        ALLOCATIONS.get() - before
    };
    allocations();
    assert_eq!(allocations(), 0);
    let folder = tempfile::tempdir().unwrap();
    session.scope().start_recording(folder.path().join("trace")).unwrap();
    allocations();
    assert_eq!(allocations(), 0);
}

#[test]
fn wrong_handles_are_errors_and_the_next_call_works() {
    let (session, device) = open("null");
    let other = session.open(0, &[]).unwrap();
    let (kernel, freed, foreign) =
        (add_kernel(&device), device.allocate(256).unwrap(), other.allocate(256).unwrap());
    device.free(freed).unwrap();
    let live = device.allocate(256).unwrap();
    for buffer in [freed, foreign, Buffer::from_raw(0), Buffer::from_raw(kernel.to_raw())] {
        assert_fails(add(&device, kernel, buffer, 1), MAAR_INVALID_HANDLE, "not a live buffer");
        assert_fails(device.free(buffer), MAAR_INVALID_HANDLE, "not a live buffer");
    }
    let wrong_kind = Kernel::from_raw(live.to_raw());
    assert_fails(add(&device, wrong_kind, live, 1), MAAR_INVALID_HANDLE, "not a live kernel");
    add(&device, kernel, live, 1).unwrap();
}

#[test]
fn a_region_must_lie_in_its_slice() {
    let (_, device) = open("null");
    let buffer = device.allocate(64).unwrap();
    let backwards = MaarDimension { extent: 2, source_stride: -4, target_stride: -4 };
    let before = Region { dimensions: [backwards][..].into(), ..Region::contiguous(0, 0, 4) };
    for region in [Region::contiguous(0, 0, 17), Region::contiguous(u64::MAX, u64::MAX, 1), before]
    {
        assert_fails(device.write(&[0; 16], buffer, &region), MAAR_INVALID_ARGUMENT, "region");
        assert_fails(device.read(buffer, &mut [0; 16], &region), MAAR_INVALID_ARGUMENT, "region");
    }
}

#[test]
fn the_module_stops_with_the_last_device_and_starts_again() {
    let (session, device) = open("null");
    let stat = |name: &str| session.scope().stats().counters[name];
    let buffer = upload(&device, &[1; 100]);
    assert_eq!((stat("module_uses"), stat("live_buffers")), (2, 1));

    device.clone().close().unwrap();
    device.close().unwrap();
    assert_fails(device.free(buffer), MAAR_INVALID_HANDLE, "closed");
    assert_eq!(
        (session.plugin().module_uses(), stat("live_buffers"), stat("uploaded_bytes")),
        (0, 0, 100)
    );

    upload(&session.open(1, &[]).unwrap(), &[1; 50]);
    assert_eq!((session.plugin().module_uses(), stat("uploaded_bytes")), (0, 150));
}

#[test]
fn a_blocked_wait_or_copy_does_not_stall_launches() {
    let folder = tempfile::tempdir().unwrap();
    let (session, device) = open(wrapper(folder.path(), "slow", &[]));
    let (kernel, buffer) = (add_kernel(&device), device.allocate(256).unwrap());
    let controls = controls(&session.plugin());
    let launch_during = |blocked: &(dyn Fn() + Sync)| {
        controls.hold.store(1, SeqCst);
        std::thread::scope(|threads| {
            threads.spawn(blocked);
            while controls.held.swap(0, SeqCst) == 0 {
                std::thread::yield_now();
            }
            add(&device, kernel, buffer, 1).unwrap();
            device.free(device.allocate(1).unwrap()).unwrap();
            controls.hold.store(0, SeqCst);
        });
    };
    launch_during(&|| device.sync().unwrap());
    launch_during(&|| _ = upload(&device, &[0; 64]));
    session.scope().start_recording(folder.path().join("trace")).unwrap();
    launch_during(&|| device.sync().unwrap());
    assert_eq!(device.counters().unwrap()["dispatches"], 3);
}
