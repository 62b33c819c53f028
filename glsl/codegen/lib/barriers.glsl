// On Mesa, a barrier alone has not always ordered accesses to shared memory. NVIDIA's does, and the other costs it 4%.
void synchronize() {
#ifndef GL_NV_shader_thread_group
    memoryBarrierShared();
#endif
    barrier();
}
