//! Finding entries, as the CUDA plugin does in any PTX.

use maar_kernels::ptx::{Argument, Entry, Program};

const TEXT: &str = r#"
    // .entry commented(.param .u32 a) {
    .file 1 "é/.entry quoted() {"
    .visible .entry later(.param .u32 a);
    .visible .entry mixed(
        .param .u64 .ptr .global .align 16 a, /* .param .u8 no, */ .param .f32 b,
        .param .align 2 .b8 half[2], .param.s16 c, .param .align 4 .b32 table[0x10][2]
    ) .reqntid 8, 4 .minnctapersm 2
    { ret; }
    .entry later(.param .u32 a, .param .u64 .ptr .align 32 b, .param .align 32 .b8 c[1])
    { ret; }
    .entry bare { ret; }
    .entry texture(.param .texref t) { ret; }
    .entry empty() { ret; }
"#;

fn entry(text: &str, name: &str, sizes: &[u32]) -> Option<Entry> {
    let arguments = sizes.iter().map(|&bytes| Argument::Scalar { offset: 0, bytes });
    Program::new(text).entry(name, &Vec::from_iter(arguments)).ok()
}

fn mixed() -> Entry {
    Entry { parameters: vec![0..8, 8..12, 12..14, 14..16, 16..144], workgroup: Some([8, 4, 1]) }
}

#[test]
fn each_entry_gives_its_parameters_places() {
    assert_eq!(entry(TEXT, "mixed", &[8, 4, 2, 2, 128]), Some(mixed()));
    let later = Entry { parameters: vec![0..4, 8..16, 32..33], workgroup: None };
    assert_eq!(entry(TEXT, "later", &[4, 8, 1]), Some(later));
    assert_eq!(entry(TEXT, "later", &[4]), None);
    for (name, exists) in [("bare", true), ("empty", true), ("texture", false), ("quoted", false)] {
        assert_eq!(entry(TEXT, name, &[]), exists.then(Entry::default), "{name}");
    }
}

#[test]
fn text_that_is_cut_anywhere_gives_no_wrong_list() {
    for (at, _) in TEXT.char_indices() {
        let found = entry(&TEXT[..at], "mixed", &[8, 4, 2, 2, 128]);
        assert!(found.is_none_or(|found| found == mixed()));
    }
}
