// Draws an output over all of a texture.
struct Settings {
    gain: vec4f,
    bias: vec4f,
    strides: vec3i,
    bgr: i32,
    shape: vec3i, // channels, height and width
    flips: i32,
    viewport: vec2i,
    piece_texels: i32,
    integers: i32,
    is_unsigned: i32,
    premultiplies: i32,
}
@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(1) var<storage> piece0: array<i32>;
@group(0) @binding(2) var<storage> piece1: array<i32>;
@group(0) @binding(3) var<storage> piece2: array<i32>;
@group(0) @binding(4) var<storage> piece3: array<i32>;

fn bits_at(offset: i32) -> i32 {
    let within = offset % (4 * settings.piece_texels);
    switch (offset / (4 * settings.piece_texels)) {
        case 0: { return piece0[within]; }
        case 1: { return piece1[within]; }
        case 2: { return piece2[within]; }
        default: { return piece3[within]; }
    }
}

fn level(first: i32, channel: i32) -> f32 {
    let bits = bits_at(first + channel * settings.strides.x);
    let whole = select(f32(bits), f32(u32(bits)), settings.is_unsigned != 0);
    return select(bitcast<f32>(bits), whole, settings.integers != 0) * settings.gain[channel] + settings.bias[channel];
}

@vertex
fn cover(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
    return vec4f(select(-1.0, 3.0, corner == 1), select(-1.0, 3.0, corner == 2), 0, 1);
}

@fragment
fn shade(@builtin(position) position: vec4f) -> @location(0) vec4f {
    var pixel = vec2i(position.xy) * settings.shape.zy / settings.viewport;
    if (settings.flips != 0) { pixel.y = settings.shape.y - 1 - pixel.y; }
    let first = pixel.y * settings.strides.y + pixel.x * settings.strides.z;
    var colour = vec4f(vec3f(level(first, 0)), 1);
    if (settings.shape.x > 1) { colour = vec4f(colour.r, level(first, 1), level(first, 2), 1); }
    if (settings.shape.x > 3) { colour.a = level(first, 3); }
    if (settings.bgr != 0) { colour = colour.bgra; }
    if (settings.premultiplies != 0) { colour = saturate(colour) * vec4f(vec3f(saturate(colour.a)), 1); }
    return colour;
}
