// Runs a kernel on the CPU. Groups run one after another, and a group's items are coroutines that
// give way at barriers. Arguments come from the file `input`, and buffers go to the file `output`.

namespace __cpu {

// The C library's coroutines, declared here to keep its headers' macros out.
struct context {
    unsigned long flags;
    context *link;
    struct { void *base; int flags; size_t size; } stack;
    alignas(16) char registers[8192];
};
extern "C" {
int getcontext(context *);
void makecontext(context *, void (*)(), int, ...);
int swapcontext(context *, context *);
void *aligned_alloc(size_t, size_t) noexcept;
void *fopen(const char *, const char *);
size_t fread(void *, size_t, size_t, void *);
size_t fwrite(const void *, size_t, size_t, void *);
unsigned alarm(unsigned);
}

enum state { ready, at_warp_barrier, at_group_barrier, finished };
constexpr unsigned most_items = 1024, warp = 32, stack_bytes = 1 << 20;
static context scheduler, contexts[most_items];
static char stacks[most_items][stack_bytes];
static state states[most_items];
static unsigned current;
static void (*body)(void *);
static void *closure;

inline void wait(state where) {
    states[current] = where;
    swapcontext(&contexts[current], &scheduler);
}

inline void run_group() {
    unsigned count = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned item = 0; item < count; item++) {
        getcontext(&contexts[item]);
        contexts[item].stack = {stacks[item], 0, stack_bytes};
        makecontext(&contexts[item], [] { body(closure); wait(finished); }, 0);
        states[item] = ready;
    }
    // After a round, every item waits or has finished. The group's barrier opens last.
    for (state open = ready; open != finished;) {
        state next = finished;
        for (current = 0; current < count; current++) {
            threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y};
            if (states[current] == open) swapcontext(&scheduler, &contexts[current]);
            if (states[current] < next) next = states[current];
        }
        open = next;
    }
}

static void *input = fopen("input", "rb"), *output = fopen("output", "wb");

enum kind { buffer, value, local };
struct argument { kind is; size_t size; char *bytes; size_t word; };

template <class T> T take(argument &from) {
    union holder { char bytes[sizeof(T)]; T value; holder() {} } to;
    if (from.is == value ? from.size != sizeof(T) : sizeof(T) != (from.is == buffer ? 8 : 4)) __builtin_trap();
    memcpy(to.bytes, from.is == value ? from.bytes : (char *)&from.word, sizeof(T));
    return to.value;
}

template <class... P> struct call {
    call(void (*kernel)(P...), P... parameters) { kernel(parameters...); }
};

template <class... P>
void launch(void (*kernel)(P...), int dimensions, __cpu_size items, __cpu_size group, argument (&&args)[sizeof...(P)]) {
    // A kernel that never ends is a failure, and not a hung test.
    alarm(60);
    size_t local_bytes = 0;
    for (argument &arg : args) {
        size_t padded = (arg.size + 127) / 128 * 128;
        if (arg.is == local) {
            arg.word = local_bytes;
            local_bytes += padded;
        } else {
            arg.word = size_t(arg.bytes = (char *)aligned_alloc(128, padded));
            fread(arg.bytes, 1, arg.size, input);
        }
    }
    auto item = [&] {
        argument *next = args;
        // Braces evaluate from left to right.
        call<P...>{kernel, take<P>(*next++)...};
    };
    closure = &item;
    body = [](void *it) { (*(decltype(item) *)it)(); };
    __cl::__cpu_dimensions = dimensions;
    blockDim = group;
    gridDim = {items.x / group.x, items.y / group.y, items.z / group.z};
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_group();
    for (argument &arg : args)
        if (arg.is == buffer) fwrite(arg.bytes, 1, arg.size, output);
}

} // namespace __cpu

inline void __syncthreads() { __cpu::wait(__cpu::at_group_barrier); }
inline void __syncwarp(unsigned) { __cpu::wait(__cpu::at_warp_barrier); }
template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
    static T values[__cpu::most_items];
    values[__cpu::current] = value;
    __syncwarp(mask);
    value = values[__cpu::current / __cpu::warp * __cpu::warp + lane % __cpu::warp];
    __syncwarp(mask);
    return value;
}
