//! What the recorder writes. Each trace is checked by a model of the buffers' bytes.

use crate::common::*;
use crate::*;
use maar_host::abi::*;
use maar_host::trace::{Call, Reader};
use std::collections::HashMap;

#[derive(Default, Debug)]
struct Seen {
    reads: usize,
    contents: usize,
    failures: usize,
    swaps: usize,
    runs: usize,
}

/// Follows a trace whose copies are contiguous and whose kernel is `add`, and checks each read.
fn follow(path: &Path) -> Seen {
    let mut reader = Reader::open(path).unwrap();
    let (mut seen, mut memories, mut kernels) =
        (Seen::default(), Vec::<Vec<u8>>::new(), Vec::new());
    let mut buffers = HashMap::<u64, (usize, usize)>::new();
    while let Some(entry) = reader.next() {
        let entry = entry.unwrap();
        let mut data = Vec::new();
        reader.load(&entry.data, 0..entry.data.len(), &mut data).unwrap();
        let outcome = entry.outcome.as_ref();
        let Some(outcome) = outcome else {
            assert!(matches!(entry.call, Call::Wait { .. }), "{:?} has no outcome", entry.call);
            continue;
        };
        if outcome.status != MAAR_OK {
            seen.failures += 1;
            continue;
        }
        let mut bytes =
            |buffer: u64, offset: u64, length: u64, visit: &mut dyn FnMut(&mut [u8])| {
                let (memory, start) = buffers[&buffer];
                visit(&mut memories[memory][start + offset as usize..][..length as usize]);
            };
        match &entry.call {
            &Call::Allocate { bytes, .. } | &Call::WrapBuffer { bytes } => {
                buffers.insert(outcome.value, (memories.len(), 0));
                memories.push(vec![0; bytes as usize]);
            }
            Call::View { parent, offset, .. } => {
                let (memory, start) = buffers[parent];
                buffers.insert(outcome.value, (memory, start + *offset as usize));
            }
            Call::Free { buffer } => _ = buffers.remove(buffer).unwrap(),
            &Call::Fill { buffer, offset, bytes: length, value } => {
                bytes(buffer, offset, length, &mut |to| to.fill(value))
            }
            &Call::Contents { buffer, offset, bytes: length } => {
                seen.contents += 1;
                bytes(buffer, offset, length, &mut |to| to.copy_from_slice(&data));
            }
            Call::Write { buffer, region } => {
                bytes(*buffer, region.target_offset as u64, region.row_bytes, &mut |to| {
                    to.copy_from_slice(&data)
                });
            }
            Call::Read { buffer, region } => {
                seen.reads += 1;
                bytes(*buffer, region.source_offset as u64, region.row_bytes, &mut |from| {
                    assert!(from == data, "call {}", entry.number)
                });
            }
            Call::CreateProgram { .. } => assert_eq!(data, ADD),
            Call::CreateKernel { .. } => kernels.push(outcome.value),
            Call::Run(launch) => {
                assert!(kernels.contains(&launch.kernel));
                seen.runs += 1;
                let word = |bytes: &[u8]| u32::from_ne_bytes(bytes.try_into().unwrap());
                bytes(launch.bindings[0].buffer, 0, 256, &mut |words| {
                    for place in words.chunks_mut(4) {
                        let sum = word(place).wrapping_add(word(&launch.scalars));
                        place.copy_from_slice(&sum.to_ne_bytes());
                    }
                });
            }
            Call::Swap { .. } => seen.swaps += 1,
            _ => {}
        }
    }
    seen
}

fn record(session: &Session, work: impl FnOnce()) -> Seen {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.maar");
    session.scope().start_recording(&path).unwrap();
    work();
    session.scope().stop_recording().unwrap();
    follow(&path)
}

#[test]
fn a_recording_begins_in_mid_run_and_crosses_a_swap() {
    let (session, device) = open("vulkan");
    let (buffers, kernel) = (swap::awkward_buffers(&device), add_kernel(&device));
    let seen = record(&session, || {
        add(&device, kernel, buffers[2].0, 7).unwrap();
        session.swap("vulkan").unwrap();
        add(&device, kernel, buffers[2].0, 7).unwrap();
        device.fill(buffers[0].0, 0, 1, 0).unwrap_err();
        for (buffer, bytes) in &buffers {
            download(&device, *buffer, bytes.len());
        }
    });
    assert_eq!((seen.reads, seen.runs, seen.swaps, seen.failures), (buffers.len(), 2, 1, 1));
}

#[test]
fn threads_are_stored_in_the_order_of_their_effects() {
    let (session, device) = open("null");
    let buffer = device.allocate(64).unwrap();
    let race = |value: u8| {
        for round in 0..200 {
            device.fill(buffer, round % 32, 32, value).unwrap();
            device.write(&[!value; 8], buffer, &Region::contiguous(0, round % 56, 8)).unwrap();
            download(&device, buffer, 64);
            device.sync().unwrap();
        }
    };
    let seen = record(&session, || {
        std::thread::scope(|threads| {
            _ = [1, 2, 3, 4].map(|value| threads.spawn(move || race(value)))
        });
    });
    assert_eq!(seen.reads, 800);
}

#[test]
fn reused_memory_is_zeroed_only_while_recording() {
    let (session, device) = open("null");
    let reuse = || {
        device.free(upload(&device, &[7; 4096])).unwrap();
        device.sync().unwrap();
        download(&device, device.allocate(4096).unwrap(), 4096)
    };
    assert_eq!(record(&session, || assert_eq!(reuse(), [0; 4096])).reads, 1);
    assert_eq!(reuse(), [7; 4096]);
}

#[test]
fn only_what_the_application_wrote_to_a_shared_buffer_is_stored() {
    let (session, device) = open("vulkan");
    // A device in another scope, on the same queue, stands for the application's own code.
    let application = Session::load("vulkan", &[]).unwrap();
    // SAFETY: `device` outlives it, and they take turns.
    let application = unsafe { application.adopt(&device.export_device().unwrap(), &[]) }.unwrap();
    let kernel = add_kernel(&device);
    let seen = record(&session, || {
        let buffer = upload(&device, &[1; 256]);
        let native = device.export_buffer(buffer).unwrap();
        add(&device, kernel, buffer, 1).unwrap();
        download(&device, buffer, 256);

        // SAFETY: the buffer outlives the application's work.
        let theirs = unsafe { application.wrap_buffer(&native) }.unwrap();
        application.fill(theirs, 0, 256, 9).unwrap();
        application.sync().unwrap();

        add(&device, kernel, buffer, 1).unwrap();
        assert_eq!(download(&device, buffer, 256), 0x0909_090A_u32.to_ne_bytes().repeat(64));
    });
    assert_eq!((seen.reads, seen.contents), (2, 1));
}

#[test]
fn starting_twice_stopping_twice_and_a_bad_path_are_errors() {
    let (session, device) = open("null");
    let scope = session.scope();
    assert_fails(
        scope.start_recording("/nonexistent/run.maar"),
        MAAR_IO_ERROR,
        "/nonexistent/run.maar",
    );
    let seen = record(&session, || {
        assert_fails(scope.start_recording("/nonexistent/other"), MAAR_INVALID_STATE, "run.maar");
        download(&device, upload(&device, b"kept"), 4);
    });
    assert_eq!(seen.reads, 1);
    assert_fails(scope.stop_recording(), MAAR_INVALID_STATE, "nothing");
}
