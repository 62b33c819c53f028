#version 330 core
// A box with coloured walls, a lamp in its ceiling and three balls, with the albedo and normal that a denoiser wants.
uniform vec2 size;
uniform float time;
uniform int frame, samples;
layout(location = 0) out vec4 color;
layout(location = 1) out vec4 albedo;
layout(location = 2) out vec4 normal;

const float PI = 3.14159265, LAMP = 0.35;  // half the lamp's side
const vec3 LIGHT = vec3(11.0, 9.8, 8.0);

struct Hit { float distance; vec3 normal, albedo; bool mirror; };

uint seed;

float random() {
    seed = seed * 747796405u + 2891336453u;
    uint word = ((seed >> ((seed >> 28) + 4u)) ^ seed) * 277803737u;
    return float(((word >> 22) ^ word) >> 8) / 16777216.0;
}

void try_ball(inout Hit hit, vec3 origin, vec3 ray, vec3 centre, float radius, vec3 tint, bool mirror) {
    vec3 offset = origin - centre;
    float along = -dot(offset, ray), inside = along * along - dot(offset, offset) + radius * radius;
    float distance = along - sqrt(max(inside, 0.0));
    if (inside > 0.0 && distance > 1e-3 && distance < hit.distance)
        hit = Hit(distance, (offset + distance * ray) / radius, tint, mirror);
}

// The box spans -1..1 and is open towards the camera, where a ray meets nothing: its albedo is then zero.
Hit trace(vec3 origin, vec3 ray) {
    vec3 side = step(0.0, ray) * 2.0 - 1.0, walls = (1.0 - side * origin) / max(abs(ray), 1e-6);
    float distance = min(walls.x, min(walls.y, walls.z));
    vec3 at = origin + distance * ray;
    Hit hit = Hit(distance, vec3(0.0, 0.0, -side.z), vec3(ray.z < 0.0 ? 0.73 : 0.0), false);
    if (distance == walls.x) {
        hit.normal = vec3(-side.x, 0.0, 0.0);
        hit.albedo = ray.x < 0.0 ? vec3(0.65, 0.08, 0.06) : vec3(0.12, 0.45, 0.15);
    } else if (distance == walls.y) {
        hit.normal = vec3(0.0, -side.y, 0.0);
        hit.albedo = vec3(ray.y < 0.0 && mod(floor(at.x * 3.0) + floor(at.z * 3.0), 2.0) < 1.0 ? 0.35 : 0.73);
    }
    try_ball(hit, origin, ray, vec3(-0.45, -0.6, -0.3), 0.4, vec3(0.9), true);
    try_ball(hit, origin, ray, vec3(0.5, -0.65, 0.05), 0.35, vec3(0.2, 0.35, 0.8), false);
    try_ball(hit, origin, ray, vec3(-0.1, -0.82 + 0.6 * abs(sin(time)), 0.5), 0.18, vec3(0.85, 0.6, 0.15), false);
    return hit;
}

vec3 lamplight(vec3 at, vec3 facing) {
    vec3 path = vec3(LAMP * (2.0 * random() - 1.0), 1.0, LAMP * (2.0 * random() - 1.0)) - at;
    float distance = length(path);
    vec3 ray = path / distance;
    if (trace(at, ray).distance < distance - 1e-3) return vec3(0.0);
    return LIGHT * max(dot(facing, ray), 0.0) * max(ray.y, 0.0) * 4.0 * LAMP * LAMP / (PI * distance * distance);
}

vec3 random_direction() {
    float height = 2.0 * random() - 1.0, angle = 2.0 * PI * random();
    return vec3(sqrt(1.0 - height * height) * vec2(cos(angle), sin(angle)), height);
}

// The guides describe the first surface that is not a mirror.
void follow(vec3 origin, vec3 ray) {
    vec3 carried = vec3(1.0);
    bool direct = true;
    for (int bounce = 0; bounce < 5; bounce++) {
        Hit hit = trace(origin, ray);
        origin += hit.distance * ray + 1e-4 * hit.normal;
        if (direct && origin.y > 0.999 && max(abs(origin.x), abs(origin.z)) < LAMP) color.rgb += carried * LIGHT;
        carried *= hit.albedo;
        if (hit.mirror) {
            ray = reflect(ray, hit.normal);
            continue;
        }
        if (direct) {
            albedo.rgb += carried;
            normal.xyz += hit.normal;
        }
        direct = false;
        color.rgb += carried * lamplight(origin, hit.normal);
        ray = normalize(hit.normal + 0.999 * random_direction());
    }
}

void main() {
    seed = uint(gl_FragCoord.x) * 1973u + uint(gl_FragCoord.y) * 92777u + uint(frame) * 26699021u;
    color = albedo = normal = vec4(0.0, 0.0, 0.0, samples);
    for (int number = 0; number < samples; number++) {
        vec2 place = (2.0 * (floor(gl_FragCoord.xy) + vec2(random(), random())) - size) / max(size.x, size.y);
        follow(vec3(0.0, 0.0, 3.6), normalize(vec3(place, -2.62)));
    }
    color /= float(samples);
    albedo /= float(samples);
    normal /= float(samples);
}
