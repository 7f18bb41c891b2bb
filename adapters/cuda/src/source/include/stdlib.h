// NVRTC itself declares the heap and `abs`.
#pragma once

#include "stddef.h"
#include "sys/types.h"

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

__device__ inline void abort() { __trap(); }

namespace std {
    using ::abort; using ::abs; using ::free; using ::labs; using ::llabs; using ::malloc;
}
