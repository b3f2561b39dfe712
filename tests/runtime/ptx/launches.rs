//! What only a translated launch does: traps, split grids, refusals and kept translations.

use super::{SETUPS, entry, launch, module, run, words};
use crate::support::*;
use maar_host::{Launch, abi};

const NUMBER: &str = "mad.wide.u32 %out, %i, 4, %out; st.global.u32 [%out], %i;";

#[test]
fn a_trap_names_its_kernel_once_and_the_device_goes_on() {
    let body = format!(
        "ld.global.u32 %r2, [%in]; setp.eq.u32 %p0, %r2, %i;\n@%p0 trap;\nbar.sync 0; {NUMBER}"
    );
    for off in SETUPS {
        let device = open("vulkan", &[("disable", off)]);
        let (kernel, target) =
            (entry(&device, &module("", &body)).unwrap(), device.allocate(256).unwrap());
        let run = |trapping| {
            launch(
                &device,
                kernel,
                [upload(&device, &bytes_of([trapping])), target].map(Into::into),
                [2, 32],
            )?;
            device.read(target, &mut [0; 256], &whole(256))
        };
        for _ in 0..2 {
            let error = run(40).unwrap_err();
            assert_eq!(error.status, abi::MAAR_KERNEL_FAULT);
            assert!(
                error.message.contains("kernel \"k\"") && error.message.contains("line 11"),
                "{error}"
            );
            run(-1).unwrap();
            assert_eq!(read_words(&device, target, 64), Vec::from_iter(0..64));
        }
    }
}

#[test]
fn a_grid_beyond_the_limit_is_split_and_sees_itself_whole() {
    let body = "mov.u32 %r2, %ctaid.y; mov.u32 %r3, %nctaid.x; mad.lo.u32 %i, %r2, %r3, %r0;
        mov.u32 %r4, %nctaid.y; add.u32 %r4, %r4, %i; mad.wide.u32 %out, %i, 4, %out;
        st.global.u32 [%out], %r4;";
    let device = open("vulkan", &[]);
    let (kernel, target) =
        (entry(&device, &module("", body)).unwrap(), device.allocate(560_000).unwrap());
    for grid in [[70_000, 2, 1], [2, 70_000, 1]] {
        let (bindings, workgroup) = (&[target.into(); 2], [1; 3]);
        device.run(&Launch { bindings, workgroup, ..Launch::new(kernel, grid) }).unwrap();
        assert!(
            read_words(&device, target, 140_000).into_iter().eq((grid[1] as i32..).take(140_000))
        );
    }
}

#[test]
fn what_cannot_run_is_refused_before_the_driver_sees_it() {
    let device = open("vulkan", &[]);
    let buffer = device.allocate(1 << 16).unwrap().into();
    let large = ".shared .b8 area[200000]; st.shared.u8 [area], 1;";
    let cases = [
        ("frob.u32 %r2;", 1, abi::MAAR_INVALID_PROGRAM, "line 10"),
        (
            "tex.1d.v4.s32.s32 {%r2, %r3, %r4, %r5}, [%d0, {%t}];",
            1,
            abi::MAAR_UNSUPPORTED,
            "textures",
        ),
        (large, 1, abi::MAAR_LIMIT_EXCEEDED, "shared memory"),
        (NUMBER, 4096, abi::MAAR_LIMIT_EXCEEDED, "4096"),
    ];
    for (body, threads, status, word) in cases {
        let launched = entry(&device, &module("", body))
            .and_then(|k| launch(&device, k, [buffer; 2], [1, threads]));
        let error = launched.unwrap_err();
        assert!(error.status == status && error.message.contains(word), "{error}");
    }
    assert_eq!(counter(&device, "dispatches"), 0);
    assert_eq!(words(&run(&device, &module("", NUMBER), &[0], 8, [1, 2])), [0, 1]);
}

#[test]
fn a_translation_is_kept_on_disk_and_a_damaged_one_is_made_again() {
    let folder = tempfile::tempdir().unwrap();
    let translations = |threads: u32| {
        let device = open("vulkan", &[("cache_dir", folder.path().to_str().unwrap())]);
        let output = run(&device, &module("", NUMBER), &[0], 4 * threads as usize, [1, threads]);
        assert_eq!(words(&output), Vec::from_iter(0..threads));
        let made = counter(&device, "translations");
        device.close().unwrap();
        made
    };
    assert_eq!([2, 2, 3].map(translations), [1, 0, 1]);
    let mut folders = vec![folder.path().to_owned()];
    while let Some(path) = folders.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => folders.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => std::fs::write(path, [0x55; 100]).unwrap(),
        }
    }
    assert_eq!([2, 2].map(translations), [1, 0]);
}
