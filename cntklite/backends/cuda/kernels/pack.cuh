/* Neighbouring numbers that one instruction loads or stores. Their address must be a multiple of the pack's size. */
#pragma once
#include "common.cuh"

const int WIDEST_PACK = 16 / sizeof(real);

template <int COUNT>
struct alignas(COUNT < WIDEST_PACK ? COUNT * sizeof(real) : 16) Pack {
    real at[COUNT];
};

template <int COUNT>
__device__ Pack<COUNT> load_pack(const real *address)
{
    return *(const Pack<COUNT> *)address;
}

template <int COUNT>
__device__ void store_pack(real *address, Pack<COUNT> pack)
{
    *(Pack<COUNT> *)address = pack;
}
