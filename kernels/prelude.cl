// What every file relies on, in words that every OpenCL C 1.2 compiler accepts.
//
// The host writes the model's sizes and the tuning above this file as constants. Step bodies are
// inlined into kernels that pass them a constant `Kind`, so each branch on a format or an ending
// is settled when the program is built.

#define INLINE static inline __attribute__((always_inline))
#if UNROLLS
#define UNROLLED_FOR _Pragma("unroll") for
#else
#define UNROLLED_FOR for
#endif
#define ROLLED_FOR _Pragma("unroll 1") for
#define KERNEL(warps) kernel __attribute__((reqd_work_group_size((warps) * LANES, 1, 1))) void

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// Polls after which a wait within a group fails. They are quicker than those across groups, of
// which there are SPIN_LIMIT, and must outlast them.
#define LOCAL_SPIN_LIMIT (1 << 26)

// A warp is 32 consecutive work-items. Only vendor files may assume that they run together.
#define LANES 32

INLINE uint item(void) { return get_local_id(0); }
INLINE uint lane(void) { return item() % LANES; }
INLINE uint warp(void) { return item() / LANES; }

// Matrix instructions see a warp as 8 quads of 4 lanes.
INLINE uint quad(void) { return lane() / 4; }
INLINE uint quarter(void) { return lane() % 4; }

INLINE void sync_group(void) { barrier(CLK_LOCAL_MEM_FENCE); }

// Memory that is local or global. OpenCL C 1.2 has no pointer that can be either, so this holds
// both and a constant that says which.
typedef struct {
    bool is_local;
    local const uchar *near;
    global const uchar *far;
} Bytes;

INLINE Bytes local_bytes(local const void *at) {
    Bytes bytes = {true, (local const uchar *)at, 0};
    return bytes;
}

INLINE Bytes global_bytes(global const void *at) {
    Bytes bytes = {false, 0, (global const uchar *)at};
    return bytes;
}

INLINE Bytes skip(Bytes bytes, uint count) {
    return bytes.is_local ? local_bytes(bytes.near + count) : global_bytes(bytes.far + count);
}

#define LOAD(type, bytes, at)                                      \
    ((bytes).is_local ? *(local const type *)((bytes).near + (at)) \
                      : *(global const type *)((bytes).far + (at)))
