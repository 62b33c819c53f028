// Fills a piece of an input from a picture. Resizing uses a triangle filter that widens as the picture shrinks.
struct Settings {
    gain: vec4f,
    bias: vec4f,
    strides: vec3i,
    bgr: i32,
    shape: vec3i, // channels, height and width
    flips: i32,
    first_texel: i32,
    texels: i32,
    integers: i32,
    crops: i32,
    blends: i32,
    behind: i32, // 1 for white
}
@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(1) var picture: texture_2d<f32>;
@group(0) @binding(2) var<storage, read_write> piece: array<vec4i>;

fn colour_at(pixel: vec2i) -> vec4f {
    let colour = textureLoad(picture, pixel, 0);
    if (settings.blends == 0) { return colour; }
    return vec4f(mix(vec3f(f32(settings.behind)), colour.rgb, colour.a), colour.a);
}

fn resized(at: vec2i) -> vec4f {
    let size = vec2f(textureDimensions(picture));
    let wanted = vec2f(settings.shape.zy);
    var pixel = vec2f(at);
    var ratio = size / wanted;
    if (settings.flips != 0) { pixel.y = wanted.y - 1 - pixel.y; }
    if (all(size == wanted)) { return colour_at(vec2i(pixel)); }
    if (settings.crops != 0) { ratio = vec2f(min(ratio.x, ratio.y)); }
    let centre = (pixel + 0.5 - wanted / 2) * ratio + size / 2;
    let radius = max(ratio, vec2f(1));
    let first = vec2i(max(centre - radius + 0.5, vec2f()));
    let end = vec2i(min(centre + radius + 0.5, size));
    let skip = vec2i(ceil(radius / 8)); // at most 17 x 17 loads
    var sum = vec4f();
    var total = 0.0;
    for (var y = first.y; y < end.y; y += skip.y) {
        for (var x = first.x; x < end.x; x += skip.x) {
            let weight = max(1 - abs(vec2f(vec2i(x, y)) + 0.5 - centre) / radius, vec2f());
            sum += weight.x * weight.y * colour_at(vec2i(x, y));
            total += weight.x * weight.y;
        }
    }
    return sum / total;
}

fn element(offset: i32) -> f32 {
    let at = offset / settings.strides % settings.shape;
    var colour = resized(at.zy);
    if (settings.shape.x == 1) {
        colour.r += 0.587 * (colour.g - colour.r) + 0.114 * (colour.b - colour.r);
    } else if (settings.bgr != 0) {
        colour = colour.bgra;
    }
    return (colour * settings.gain + settings.bias)[at.x];
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) invocation: vec3u) {
    let texel = i32(invocation.x);
    if (texel >= settings.texels) { return; }
    let first = 4 * (settings.first_texel + texel);
    let values = vec4f(element(first), element(first + 1), element(first + 2), element(first + 3));
    piece[texel] = select(bitcast<vec4i>(values), vec4i(round(values)), settings.integers != 0);
}
