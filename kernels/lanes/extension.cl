// Subgroups from cl_intel_subgroups, or from cl_khr_subgroups with cl_khr_subgroup_shuffle. They
// differ in the name of the shuffle, which the host gives as SHUFFLE.

INLINE uint subgroup_width(void) {
    return SUBGROUP_WIDTH ? SUBGROUP_WIDTH : get_max_sub_group_size();
}

INLINE void sync_subgroup(void) { sub_group_barrier(CLK_LOCAL_MEM_FENCE); }

INLINE uint from_lane(local LaneRoom *room, uint value, uint source) {
    return SHUFFLE(value, source);
}

// Not `sub_group_any`, which on PoCL also counts the lanes that a short subgroup lacks.
INLINE bool any_lane(local LaneRoom *room, bool condition) {
    return reduce(HIGHEST, subgroup_width(), room, condition) > 0;
}
