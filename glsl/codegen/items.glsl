layout(local_size_x = GROUP) in;

void main() {
    int self = int(gl_LocalInvocationIndex);
    int item = group_number() * (GROUP / TEAM) + self / TEAM;
    // Spare invocations repeat the last item instead of leaving, since all must reach each barrier.
    shade(min(item, ITEMS - 1), self % TEAM, item < ITEMS);
}
