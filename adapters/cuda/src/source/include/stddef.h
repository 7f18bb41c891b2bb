// NVRTC itself declares `size_t`, `ptrdiff_t` and `NULL`.
#pragma once

// The toolkit's `offsetof`, if it came first, is not a constant expression.
#undef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))

namespace std {
    using ::size_t; using ::ptrdiff_t;
    typedef decltype(nullptr) nullptr_t;
}
