// The lane layer: what the work-items of a subgroup can do together, at any width. A subgroup is a
// run of consecutive work-items, and the last of a group may be short.
//
// Every work-item of the group must make each call, since it may sync the group. One other file in
// this folder follows this one, and defines what is only declared here.

// Where values pass between work-items that cannot shuffle them.
typedef struct {
    uint slots[LANE_SLOTS] __attribute__((aligned(16)));
} LaneRoom;

INLINE uint subgroup_width(void);
// Makes each lane's writes to local memory visible to the others.
INLINE void sync_subgroup(void);
INLINE uint from_lane(local LaneRoom *room, uint value, uint source);
INLINE bool any_lane(local LaneRoom *room, bool condition);

INLINE bool all_lanes(local LaneRoom *room, bool condition) { return !any_lane(room, !condition); }

INLINE uint subgroup(void) { return item() / subgroup_width(); }
INLINE uint subgroup_lane(void) { return item() % subgroup_width(); }
INLINE uint subgroup_count(void) { return CEIL_DIV((uint)get_local_size(0), subgroup_width()); }

// How many work-items there are in this one's run of `span`.
INLINE uint run_length(const uint span) {
    if (GROUP_MULTIPLE % span == 0) return span;
    return min(span, (uint)get_local_size(0) - item() / span * span);
}

INLINE uint subgroup_size(void) { return run_length(subgroup_width()); }

INLINE void sync_warp(void) {
    if (subgroup_width() % LANES == 0) sync_subgroup();
    else sync_group();
}

INLINE void publish(local LaneRoom *room, uint value) {
    sync_group();
    room->slots[item()] = value;
    sync_group();
}

enum { SUM, HIGHEST };

INLINE float reduced_pair(const uint operation, float a, float b) {
    return operation == SUM ? a + b : fmax(a, b);
}

// Gives every work-item the result over its run of `span`: a warp, or a subgroup.
INLINE float reduce(const uint operation, const uint span, local LaneRoom *room, float value) {
    uint place = item() % span, length = run_length(span);
    if (!HAS_SHUFFLES || subgroup_width() % span != 0) {
        publish(room, as_uint(value));
        local const uint *run = room->slots + item() / span * span;
        value = as_float(run[0]);
        for (uint i = 1; i < length; i++) value = reduced_pair(operation, value, as_float(run[i]));
        return value;
    }
    // Each round doubles the runs whose lanes all hold their result. A run's first lane exists if
    // any does.
    for (uint bit = 1; bit < span; bit *= 2) {
        uint other = GROUP_MULTIPLE % span == 0 ? place ^ bit : (place ^ bit) & -bit;
        uint source = subgroup_lane() - place + min(other, length - 1);
        float theirs = as_float(from_lane(room, as_uint(value), source));
        if (other < length) value = reduced_pair(operation, value, theirs);
    }
    return value;
}
