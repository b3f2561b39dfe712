//! Any text, as PTX, gives an error or a translation.
#![no_main]

use maar_kernels::ptx::{Alignments, Argument, Plan, Program};
use maar_kernels::spirv::Access;
use maar_kernels::{Features, Floats};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(program) = Program::checked(text) else { return };
    let has = |bit: u32| text.len() >> bit & 1 == 1;
    let features = Features {
        int64: true,
        floats: [Floats { present: true, ..Floats::default() }; 3],
        subgroup_size: if has(0) { 32 } else { 0 },
        overlaps_loads: has(1),
        push_constant_bytes: 128,
        ..Features::default()
    };
    let access = if has(2) { Access::Addresses } else { Access::OffsetDescriptors };
    let alignments = Alignments::default();
    let plan = Plan { access, alignments, workgroup: [48, 1, 1], shared_bytes: 64, split: has(3), checked: false };
    // Those of the seed.
    let arguments = [[Argument::Buffer; 3].as_slice(), &[Argument::Scalar { offset: 0, bytes: 4 }]].concat();
    if let Ok(translation) = program.kernel("k", &arguments).and_then(|k| k.translate(&features, &plan)) {
        assert_eq!(translation.words[0], 0x0723_0203);
    }
});
