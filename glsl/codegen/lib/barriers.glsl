// On Mesa, a barrier alone has not always ordered accesses to shared memory.
void synchronize() { memoryBarrierShared(); barrier(); }
