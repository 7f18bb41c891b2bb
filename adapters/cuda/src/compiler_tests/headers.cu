// Includes every header that the library supplies, and checks what they define.

#include <cassert>
#include <cfloat>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstdarg>
#include <cstdbool>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <math.h>
#include <stdint.h>

#define BITS(type, value) __builtin_bit_cast(type, value)
#define CHECK(...) static_assert(__VA_ARGS__, #__VA_ARGS__)

CHECK(BITS(uint32_t, FLT_MAX) == 0x7f7fffff && BITS(uint32_t, FLT_MIN) == 0x00800000);
CHECK(BITS(uint64_t, DBL_MAX) == 0x7fefffffffffffff && BITS(uint64_t, DBL_MIN) == 1ull << 52);
CHECK(FLT_EPSILON * (1 << 23) == 1 && DBL_EPSILON * (1ull << 52) == 1);
CHECK(BITS(uint32_t, INFINITY) == 0x7f800000 && BITS(uint64_t, M_PI) == 0x400921fb54442d18);
CHECK(INT8_MIN == -128 && UINT16_MAX == 65535 && INT64_MAX == ~0ull >> 1 && SIZE_MAX == ~size_t());
CHECK(ULONG_MAX == ~0ul && UINT64_C(1) << 40 == 1099511627776 && sizeof(std::intptr_t) == 8);
struct Pair { char a; double b; };
CHECK(offsetof(Pair, b) == 8);

#include <array>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

CHECK(std::numeric_limits<std::int16_t>::max() == 32767 && std::is_signed<int8_t>::value);

inline uint twice(uint x) { return 2 * x; }

__global__ void uses(float* x, __half* h, std::size_t n) {
    CHECK(std::is_same<decltype(std::sqrt(1.f)), float>::value);
    CHECK(std::is_same<decltype(std::abs(1.f)), float>::value);
    CHECK(std::is_same<decltype(sqrt(2)), double>::value);
    CHECK(std::is_same<decltype(std::fmax(1.f, 2.)), double>::value);
    assert(!std::isnan(*x));
    std::printf("%" PRIu64 "\n", uint64_t(n));
    std::memcpy(x, h, twice(n));
    *x = std::move(x[1]) + std::array<float, 2>{NAN, HUGE_VALF}[n] + exp(float(*h)) + pow(2, n);
}
