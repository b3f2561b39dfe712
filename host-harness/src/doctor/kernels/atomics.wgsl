// Apart from the others, since atomics change how a whole module's indices are guarded.
@group(0) @binding(0) var<storage, read> operands: array<u32>;
@group(0) @binding(1) var<storage, read_write> results: array<atomic<u32>>;
var<workgroup> bins: array<atomic<u32>, 128>;

@compute @workgroup_size(128)
fn atomics(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let a = operands[id.x];
    let bin = operands[1024 + id.x] & 7;
    atomicAdd(&bins[bin], a);
    workgroupBarrier();
    atomicStore(&results[id.x], atomicLoad(&bins[t]));
    atomicAdd(&results[1024 + bin], a);
    atomicMax(&results[2048 + bin], a);
    atomicXor(&results[3072 + bin], a);
    if atomicExchange(&results[4096 + bin], 1) == 0 { atomicAdd(&results[4096 + 8 + bin], 1); }
}
