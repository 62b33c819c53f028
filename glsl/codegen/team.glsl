// Combines a value over the TEAM invocations that share a loop, and gives each of them the result.
// The SUBGROUP that a driver reports is a maximum: Intel's says 32 and runs 8 or 16. Only NVIDIA's warps are fixed.
#if SUBGROUP == 0 || defined($FIXED_SUBGROUPS)
#define SHUFFLED SUBGROUP
#define MAY_SHARE (SUBGROUP < TEAM)
#else
#define SHUFFLED min(int(gl_SubgroupSize), GROUP / int(gl_NumSubgroups))
#define MAY_SHARE 1
#endif
#if MAY_SHARE
shared TYPE NAME_partial_TYPE[GROUP];
#endif
TYPE NAME(TYPE a) {
#if SUBGROUP > 0
    for (int distance = 1; distance < min(TEAM, SHUFFLED); distance *= 2) {
        TYPE b = subgroupShuffleXor(a, uint(distance));
        a = COMBINE;
    }
#endif
#if MAY_SHARE
    int self = int(gl_LocalInvocationIndex);
    for (int distance = max(SHUFFLED, 1); distance < TEAM; distance *= 2) {
        NAME_partial_TYPE[self] = a;
        synchronize();
        TYPE b = NAME_partial_TYPE[self ^ distance];
        a = COMBINE;
        synchronize();
    }
#endif
    return a;
}
