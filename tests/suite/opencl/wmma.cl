// RDNA's v_wmma_f32_16x16x16_bf16 for a wavefront of 32, made of shuffles. The layouts are those in
// AMD's articles on WMMA for RDNA 3 and RDNA 4, and the samples in its Orochi repository.
//
//            A[row][k]                         B[k][column]      D[row][column]
//   RDNA 3   lanes row and 16 + row, value k   as A, by column   lane 16 * (row % 2) + column, value row / 2
//   RDNA 4   lane 16 * (k / 8) + row, k % 8    as A, by column   lane 16 * (row / 8) + column, value row % 8

#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) EMULATED(3, as_uint8(a), as_uint8(b), c)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c) \
    EMULATED(4, as_uint4(a).xyzwxyzw, as_uint4(b).xyzwxyzw, c)

// A macro, so that it can use the lane layer, which is defined later.
#define EMULATED(generation, a, b, c)                                                         \
    ({                                                                                        \
        uint a_words[8], b_words[8], upper = lane() / 16;                                          \
        float found[8];                                                                       \
        vstore8(a, 0, a_words), vstore8(b, 0, b_words), vstore8(c, 0, found);                      \
        ROLLED_FOR (uint at = 0; at < 64; at++) {                                             \
            uint word = at / 8, value = at % 8;                                               \
            /* On RDNA 3 the halves must agree, so the words are read from each in turn. */   \
            uint holder = 16 * (generation == 3 ? word % 2 : word / 4);                       \
            uint row = generation == 3 ? 2 * value + upper : 8 * upper + value;               \
            uint x = from_lane(0, a_words[word], holder + row);                                  \
            uint y = from_lane(0, b_words[word], holder + lane() % 16);                         \
            found[value] += as_float(x << 16) * as_float(y << 16) +                           \
                            as_float(x & 0xffff0000u) * as_float(y & 0xffff0000u);            \
        }                                                                                     \
        vload8(0, found);                                                                     \
    })
