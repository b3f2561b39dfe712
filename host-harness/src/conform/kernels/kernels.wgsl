@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(1) @binding(0) var<uniform> divisor: u32;
var<workgroup> unset: u32;

// It counts on WGSL's guards: for an index, for a divisor of 0, and for shared memory.
@compute @workgroup_size(64)
fn divide(@builtin(global_invocation_id) id: vec3u) {
    words[id.x] = words[id.x] / divisor + unset + 1;
}
