//! Checks of translated kernels. The other files run their right kernels under checks too.

use super::{entry, launch, module};
use crate::support::*;

#[test]
fn faults_are_found_in_each_memory() {
    let shared = ".shared .align 4 .b8 area[256]; mov.u64 %d0, area; mad.wide.u32 %d1, %t, 4, %d0;";
    let exchange = |other: u32| {
        format!(
            "{shared} st.shared.u32 [%d1], %t; xor.b32 %r2, %t, {other}; mad.wide.u32 %d1, %r2, 4, %d0;
            ld.shared.u32 %r3, [%d1];"
        )
    };
    let local = ".local .align 4 .b8 own[8]; mov.u64 %d0, own; mad.wide.u32 %d0, %t, 4, %d0; st.local.u32 [%d0], 1;";
    let cases = [
        ("ld.global.u16 %h0, [%in+-2];".to_owned(), "reads index -1 of buffer argument 0"),
        (
            "st.global.v4.u32 [%out+256], {1, 2, 3, 4};".into(),
            "writes index 16 of buffer argument 1",
        ),
        (
            "ld.global.u32 %r2, [%out+8]; add.u32 %r2, %r2, 1; st.global.u32 [%in], %r2;".into(),
            "index 2 of buffer argument 1, in steps of 4 bytes, where nothing",
        ),
        (
            format!("{shared} st.shared.u32 [%d1+4], 1;"),
            "byte 256 of shared memory, which has only 256",
        ),
        (local.into(), "of local memory, which has only 8"),
        (exchange(32), "in a race"),
        // The lanes of a warp keep their order.
        (exchange(16), ""),
    ];
    let device = open("vulkan", &[("check", "all")]);
    for (body, words) in cases {
        let buffers = [upload(&device, &[0; 256]), device.allocate(256).unwrap()];
        let kernel = entry(&device, &module("", &body)).unwrap();
        match launch(&device, kernel, buffers.map(Into::into), [1, 64]) {
            Ok(()) => assert_eq!(words, "", "{body}"),
            Err(error) => {
                assert!(!words.is_empty() && error.message.contains(words), "{body}: {error}")
            }
        }
    }
}
