// Every difference between OpenCL compilers that the other files would meet is settled here.
//
// The host writes the model's sizes and the tuning above this file as constants. Step bodies are
// inlined into kernels that pass them a constant `Kind`, so each branch on a format or an ending
// is settled when the program is built.
//
// Three things are settled by never using them. `printf` is missing from some drivers. `asm` is a
// keyword only as `__asm__`. And `half` arithmetic needs cl_khr_fp16, so an f16 is kept as bits.

// A plain `inline` function has no body to link to in C99, so it is `static`. But a static function
// is emitted after its caller, and a SPIR-V reader that meets it there forgets which of the
// caller's loops to unroll, which leaves their arrays in memory.
#ifdef __SPIR__
#define INLINE __attribute__((always_inline))
#else
#define INLINE static inline __attribute__((always_inline))
#endif

#ifdef __clang__
#define RESTRICT __restrict
#else
#define RESTRICT
#endif

#if UNROLLS
#define UNROLLED_FOR _Pragma("unroll") for
#else
#define UNROLLED_FOR for
#endif
#define ROLLED_FOR _Pragma("unroll 1") for

#if defined(cl_khr_subgroups) && __OPENCL_C_VERSION__ >= 200
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

// Intel's compiler picks a width for each kernel unless it is told one. Other compilers cannot be
// told, and `subgroup_width` asks them.
#if SUBGROUP_WIDTH && defined(cl_intel_required_subgroup_size)
#define REQUIRED_WIDTH __attribute__((intel_reqd_sub_group_size(SUBGROUP_WIDTH)))
#else
#define REQUIRED_WIDTH
#endif

#define KERNEL_OF(items) \
    kernel __attribute__((reqd_work_group_size(items, 1, 1))) REQUIRED_WIDTH void
#define KERNEL(warps) KERNEL_OF((warps) * LANES)

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// A warp is 32 consecutive work-items, however many the hardware runs together: see lanes/.
#define LANES 32

INLINE uint item(void) { return get_local_id(0); }
INLINE uint lane(void) { return item() % LANES; }
INLINE uint warp(void) { return item() / LANES; }

// Weights are dealt to a warp as to 8 quads of 4 lanes, as NVIDIA's matrix instructions want.
INLINE uint quad(void) { return lane() / 4; }
INLINE uint quarter(void) { return lane() % 4; }

INLINE void sync_group(void) { barrier(CLK_LOCAL_MEM_FENCE); }
