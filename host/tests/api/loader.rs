//! Which files load, and what is said of those that don't.

use crate::common::*;
use crate::*;
use maar_host::abi::*;

#[test]
fn a_bad_file_gets_a_message_that_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let good = std::fs::read(wrapper(folder.path(), "good", &[])).unwrap();
    let patched = |at: usize, value: u8| [&good[..at], &[value], &good[at + 1..]].concat();
    let foreign = if cfg!(target_arch = "aarch64") { (62, "x86_64") } else { (183, "aarch64") };
    let cases = [
        (Vec::new(), "it is empty".to_owned()),
        (b"#!/bin/sh\n".to_vec(), "no ELF header".into()),
        (patched(18, foreign.0), format!("wrong architecture: {}", foreign.1)),
        (patched(4, 1), "wrong architecture: 32-bit".into()),
        (patched(16, 1), "not a shared library".into()),
        ([&good[..4096], &vec![0; good.len() - 4096]].concat(), "partly written".into()),
    ];
    let cuts = (1..good.len()).step_by(97).map(|at| (good[..at].to_vec(), "truncated".into()));
    for (bytes, cause) in cases.into_iter().chain(cuts) {
        std::fs::write(folder.path().join("bad.so"), bytes).unwrap();
        assert_fails(Plugin::load(folder.path().join("bad.so")), MAAR_UNSUPPORTED, &cause);
    }
    assert_fails(Plugin::load(folder.path()), MAAR_UNSUPPORTED, "not a file");
    assert_fails(Plugin::load(folder.path().join("gone.so")), MAAR_IO_ERROR, "gone.so");
    assert_fails(Plugin::load("vulcan"), MAAR_INVALID_ARGUMENT, "null, vulkan");
}

#[test]
fn a_bad_table_gets_a_message_that_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, cause) in [
        ("-Dmaar_plugin=something_else", "not a Maar plugin"),
        ("-DEDIT=return 0", "returned null"),
        ("-DEDIT=table->major = 2; table->size = 16", "ABI version 2."),
        ("-DEDIT=table->layout ^= 1", "layout differs"),
        ("-DEDIT=table->size -= 8", "layout differs"),
        ("-DEDIT=table->run = 0", "required entry run"),
        ("-DEDIT=table->name = 0", "name is null"),
        ("-DEDIT=void absent(void); absent()", "undefined symbol: absent"),
    ] {
        assert_fails(Plugin::load(wrapper(folder.path(), "bad", &[flag])), MAAR_UNSUPPORTED, cause);
    }
}

#[test]
fn a_newer_minor_version_works() {
    let folder = tempfile::tempdir().unwrap();
    let newer = "-DEDIT=table->minor += 3; table->size = sizeof storage";
    let (_, device) = open(wrapper(folder.path(), "newer", &[newer]));
    assert_eq!(download(&device, upload(&device, b"newer"), 5), b"newer");
}

#[test]
fn missing_optional_entries_are_unsupported() {
    let folder = tempfile::tempdir().unwrap();
    let bare = "-DEDIT=table->trim = 0; table->counters = 0; table->get_extension = 0; \
                table->register_host_memory = 0; table->unregister_host_memory = 0";
    let (session, device) = open(wrapper(folder.path(), "bare", &[bare]));
    assert_fails(device.trim(), MAAR_UNSUPPORTED, "trim is unsupported");
    assert_fails(device.counters(), MAAR_UNSUPPORTED, "counters is unsupported");
    assert_fails(device.mark(), MAAR_UNSUPPORTED, "maar.timestamps");
    assert_fails(device.export_device(), MAAR_UNSUPPORTED, "maar.native");

    session.scope().trim().unwrap();
    session.scope().start_timeline(folder.path().join("timeline.json")).unwrap();
    let mut memory = session.scope().allocate_host_memory(5).unwrap();
    memory.copy_from_slice(b"plain");
    let buffer = upload(&device, &memory);
    session.swap("null").unwrap();
    assert_eq!(download(&device, buffer, 5), b"plain");
}
