//! The settings of Maar's own plugins. Their parser, the command's help and the manual all go by it.

/// What a setting's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flag,
    Number,
    List,
    Text,
}

/// Every key, in alphabetical order.
pub const ALL: &[(&str, Kind)] = &[
    ("cache_dir", Kind::Text),
    ("check", Kind::List),
    ("copy_threads", Kind::Number),
    ("cuda_max_registers", Kind::Number),
    ("cuda_private_buffers", Kind::Flag),
    ("debug_names", Kind::Flag),
    ("deterministic", Kind::Flag),
    ("disable", Kind::List),
    ("enable", Kind::List),
    ("fault_call", Kind::Number),
    ("fault_compile", Kind::Number),
    ("fault_every", Kind::Number),
    ("fault_kernel", Kind::Text),
    ("fault_late", Kind::Flag),
    ("fault_lose", Kind::Number),
    ("fault_panic", Kind::Number),
    ("pool_idle_ms", Kind::Number),
    ("pool_limit", Kind::Number),
    ("size_multiple", Kind::Number),
    ("slab_limit", Kind::Number),
    ("slab_max", Kind::Number),
    ("slab_min", Kind::Number),
    ("vulkan_allocator", Kind::Text),
    ("vulkan_extensions", Kind::List),
    ("vulkan_layers", Kind::List),
    ("vulkan_loader", Kind::Text),
    ("zero_fill", Kind::Flag),
];

pub fn kind(key: &str) -> Option<Kind> {
    ALL.iter().find(|each| each.0 == key).map(|each| each.1)
}
