//! Damaged code gets an error, never a panic.

use maar_kernels::Result;
use maar_kernels::spirv::{Access, Module, Plan};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::kernels::{ASSEMBLY, COMPOSITES, SCALARS};
use crate::tools::{ACCESSES, assemble, glsl, plan};

fn load(code: &[u8], access: Access, arguments_in_memory: bool) -> Result<Vec<u32>> {
    let module = Module::parse(code)?;
    drop(module.reflect("main", &[]));
    module.rewrite("main", &Plan { arguments_in_memory, ..plan(&[0, 1, 2], access) })
}

#[test]
fn each_fault_is_named() {
    let cases = [
        ("%x %stride\n", "%x %nothing\n", "no value there"),
        ("%x %stride\n", "%x %first\n", "wrong types"),
        ("%index = OpIMul", "%x = OpIMul", "defined twice"),
        ("%end = OpLabel", "%end = OpLabel\n%late = OpIAdd %int %index %x", "no value there"),
        ("%end = OpLabel", "%end = OpLabel\n%phi = OpPhi %int %index %then", "each branch"),
        ("OpBranch %end", "OpBranch %only", "no block of its function"),
        ("OpBranch %end", "OpBranch %then", "not structured"),
        ("OpBranch %end", "", "block"),
        ("OpSelectionMerge %end None", "", "lacks its OpSelectionMerge"),
        ("OpStore %slot %minus_one", "%again = OpFunctionCall %void %main", "recursive"),
        ("OpStore %slot %minus_one", "OpStore %stride_ %stride", "writes to its scalars"),
        ("OpTypeStruct %char %int", "OpTypeStruct %bool %int", "bool"),
        ("OpTypeArray %char %length", "OpTypeArray %Tile %length", "before its definition"),
        ("OpDecorate %Bytes ArrayStride 1", "", "no stride"),
        ("OpCapability Int8", "OpCapability Addresses", "capability Addresses"),
    ];
    for (from, to, cause) in cases {
        let code = assemble(&ASSEMBLY.replace(from, to));
        let error = load(&code, Access::Descriptors, false).expect_err(to).to_string();
        assert!(error.contains(cause), "{to}: {error}");
    }
}

#[test]
fn every_truncation_is_an_error() {
    let code = assemble(ASSEMBLY);
    for length in 0..code.len() {
        assert!(load(&code[..length], Access::Addresses, false).is_err(), "{length} bytes");
    }
}

#[test]
fn mutations_never_panic() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let (mut accepted, mut rejected) = (0, 0);
    for original in [glsl(SCALARS), glsl(COMPOSITES), assemble(ASSEMBLY)] {
        for round in 0..250 {
            let mut code = original.clone();
            let words = code.as_chunks_mut::<4>().0;
            for _ in 0..random.random_range(1..3) {
                let (at, from) =
                    (random.random_range(0..words.len()), random.random_range(0..words.len()));
                let word = match random.random_range(0..4) {
                    0 => u32::from_le_bytes(words[at]) ^ (1 << random.random_range(0..32)),
                    1 => u32::from_le_bytes(words[from]),
                    2 => random.random_range(0..100),
                    _ => u32::MAX - random.random_range(0..2),
                };
                words[at] = word.to_le_bytes();
            }
            match load(&code, ACCESSES[round % 3], round % 2 == 0) {
                Ok(_) => accepted += 1,
                Err(_) => rejected += 1,
            }
        }
    }
    assert!(accepted > 20 && rejected > accepted, "{accepted} accepted, {rejected} rejected");
}
