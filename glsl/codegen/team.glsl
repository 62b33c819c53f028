// Combines a value over the TEAM invocations that share a loop, and gives each of them the result.
#if SUBGROUP < TEAM
shared TYPE NAME_partial_TYPE[GROUP];
#endif
TYPE NAME(TYPE a) {
#if SUBGROUP > 0
    for (int distance = 1; distance < min(TEAM, SUBGROUP); distance *= 2) {
        TYPE b = subgroupShuffleXor(a, uint(distance));
        a = COMBINE;
    }
#endif
#if SUBGROUP < TEAM
    int self = int(gl_LocalInvocationIndex);
    for (int distance = max(SUBGROUP, 1); distance < TEAM; distance *= 2) {
        NAME_partial_TYPE[self] = a;
        barrier();
        TYPE b = NAME_partial_TYPE[self ^ distance];
        a = COMBINE;
        barrier();
    }
#endif
    return a;
}
