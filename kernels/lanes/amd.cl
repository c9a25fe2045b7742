// Wavefronts, through the builtins of AMD's compiler.
//
// GCN and CDNA run 64 lanes. RDNA runs 32 or 64, as its compiler chooses, but shuffles only within
// 32. So there a subgroup has 32 lanes, and may be half of a wavefront.

INLINE uint subgroup_width(void) { return SUBGROUP_WIDTH; }

// The lanes run in step, so only the order of memory accesses needs keeping.
INLINE void sync_subgroup(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

INLINE uint first_in_wavefront(void) {
    return (item() - subgroup_lane()) % __builtin_amdgcn_wavefrontsize();
}

INLINE uint from_lane(local LaneRoom *room, uint value, uint source) {
    return __builtin_amdgcn_ds_bpermute(4 * (first_in_wavefront() + source), value);
}

INLINE bool any_lane(local LaneRoom *room, bool condition) {
    enum { NOT_EQUAL = 33 };
    ulong votes = __builtin_amdgcn_uicmp(condition, 0, NOT_EQUAL);
    return votes >> first_in_wavefront() << (64 - SUBGROUP_WIDTH) != 0;
}
