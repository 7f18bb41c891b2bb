// A kernel has `memcpy` and `memset` alone, which NVRTC itself declares.
#pragma once

#include "stddef.h"

namespace std {
    using ::memcpy; using ::memset;
}
