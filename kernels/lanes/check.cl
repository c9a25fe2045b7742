// Each work-item reports what the lane layer gives it, for the host to judge.

typedef struct {
    uint width, size, subgroup, lane, count;
    uint mirrored, neighbours;  // the values of two other lanes, by shuffle and through memory
    uint any, all;
    float sum, highest, warp_sum;
} Findings;

KERNEL_OF(LANE_SLOTS) check_lanes(global const uint *values, global Findings *findings) {
    local LaneRoom room;
    local uint written[LANE_SLOTS];
    uint value = values[item()], size = subgroup_size(), own = subgroup_lane();
    Findings found = {subgroup_width(), size, subgroup(), own, subgroup_count()};
    found.mirrored = from_lane(&room, value, size - 1 - own);
    written[item()] = value;
    sync_subgroup();
    found.neighbours = written[item() - own + (own + 1) % size];
    found.any = any_lane(&room, value == 0);
    found.all = all_lanes(&room, value != 1);
    found.sum = reduce(SUM, subgroup_width(), &room, value);
    found.highest = reduce(HIGHEST, subgroup_width(), &room, value);
    found.warp_sum = reduce(SUM, LANES, &room, value);
    findings[item()] = found;
}
