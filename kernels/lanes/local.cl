// Subgroups made of local memory and barriers, for any device.

INLINE uint subgroup_width(void) { return SUBGROUP_WIDTH; }

INLINE void sync_subgroup(void) { sync_group(); }

INLINE uint from_lane(local LaneRoom *room, uint value, uint source) {
    publish(room, value);
    return room->slots[item() - subgroup_lane() + source];
}

INLINE bool any_lane(local LaneRoom *room, bool condition) {
    return reduce(HIGHEST, SUBGROUP_WIDTH, room, condition) > 0;
}
