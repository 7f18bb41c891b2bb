// A kernel has `printf` alone, which NVRTC itself declares.
#pragma once

#include "stddef.h"

namespace std {
    using ::printf;
}
