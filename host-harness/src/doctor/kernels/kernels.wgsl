// The kernels of the same names in GLSL, and one for WGSL's guards.
@group(0) @binding(0) var<storage, read> operands: array<u32>;
@group(0) @binding(1) var<storage, read_write> results: array<u32>;
var<workgroup> tile: array<u32, 128>;

fn put(row: u32, id: vec3u, value: u32) { results[row * 1024 + id.x] = value; }
fn put_float(row: u32, id: vec3u, value: f32) { put(row, id, bitcast<u32>(value)); }
fn word(row: u32, id: vec3u) -> u32 { return operands[row * 1024 + id.x]; }
fn real(row: u32, id: vec3u) -> f32 { return bitcast<f32>(word(row, id)); }

@compute @workgroup_size(128)
fn integers(@builtin(global_invocation_id) id: vec3u) {
    let a = word(0, id);
    let b = word(1, id);
    put(0, id, a / b);
    put(1, id, a % b);
    put(2, id, u32(i32(a) / i32(b)));
    put(3, id, u32(i32(a) % i32(b)));
    put(4, id, u32(i32(a) >> (b & 31)));
    put(5, id, countLeadingZeros(a));
    put(6, id, countOneBits(a));
}

@compute @workgroup_size(128)
fn floats(@builtin(global_invocation_id) id: vec3u) {
    let a = real(0, id);
    let b = real(1, id);
    put_float(0, id, a + b);
    put_float(1, id, a * b);
    put_float(2, id, a / b);
    put_float(3, id, sqrt(abs(a)));
    put_float(4, id, fma(abs(a), abs(real(2, id)), abs(b)));
    put_float(5, id, f32(word(0, id)));
    put(6, id, u32(i32(a)));
    put(7, id, u32(i32(round(a))));
}

@compute @workgroup_size(128)
fn shared_memory(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    tile[t] = word(0, id);
    workgroupBarrier();
    put(0, id, tile[127 - t]);
    for (var step = 64u; step > 0; step >>= 1) {
        workgroupBarrier();
        if t < step { tile[t] += tile[t + step]; }
    }
    workgroupBarrier();
    put(1, id, tile[0]);
}

@compute @workgroup_size(128)
fn guards(@builtin(global_invocation_id) id: vec3u) {
    let a = word(0, id);
    let divisor = i32(word(2, id) % 3) - 1;
    put(0, id, a / u32(divisor));
    put(1, id, u32(i32(a) / divisor));
    put(2, id, u32(i32(a) % divisor));
    put(3, id, operands[3072 + id.x] + 1);
}
