// A kernel has `clock` alone, which NVRTC itself declares.
#pragma once

#include "stddef.h"

namespace std {
    using ::clock; using ::clock_t;
}
