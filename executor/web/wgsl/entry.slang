
[shader("compute")]
[numthreads(GROUP, 1, 1)]
void main(uint invocation: SV_GroupIndex, uvec3 group: SV_GroupID, uvec3 groups: WORK_GROUPS) {
    gl_LocalInvocationIndex = invocation;
    glsl_main(Grid(group, groups));
}
