// NVIDIA's warps, in inline PTX. Its OpenCL has no subgroup functions.

INLINE uint subgroup_width(void) { return LANES; }

INLINE void sync_subgroup(void) { __asm__ volatile("bar.warp.sync -1;" ::: "memory"); }

INLINE uint from_lane(local LaneRoom *room, uint value, uint source) {
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(source));
    return value;
}

// The value of the lane whose number differs from this one's by the bits in `mask`. It spares the
// register that would hold that number.
INLINE float other_lane(float value, const uint mask) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(mask));
    return value;
}

INLINE bool any_lane(local LaneRoom *room, bool condition) {
    uint any = condition;
    __asm__ volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p; }"
        : "+r"(any));
    return any;
}
