#version 330 core
// Shows linear light on a display.
uniform sampler2D picture;
in vec2 place;
out vec4 shown;

void main() {
    vec3 light = 2.0 * texture(picture, place).rgb;
    shown = vec4(pow(light / (1.0 + light), vec3(1.0 / 2.2)), 1.0);
}
