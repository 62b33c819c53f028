// On Mesa, a barrier alone has not always ordered accesses to shared memory. NVIDIA's does, and the other costs it 4%.
void synchronize() {
#ifndef $ORDERING_BARRIERS
    memoryBarrierShared();
#endif
    barrier();
}
