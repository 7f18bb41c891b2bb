// Work-item functions, local memory, barriers, copies by a group and atomics.

#define CLK_LOCAL_MEM_FENCE 1
#define CLK_GLOBAL_MEM_FENCE 2

namespace __cl {

typedef uint cl_mem_fence_flags;

struct local_at {
    uint offset;
    template <class T> __CL_FN operator T *() const { return (T *)(__cl_shared + offset); }
};

template <class V> __CL_FN size_t along(V v, uint d, uint beyond) {
    return d == 0 ? v.x : d == 1 ? v.y : d == 2 ? v.z : beyond;
}

__CL_FN uint get_work_dim() { return range_word<3>(); }
__CL_FN size_t get_global_offset(uint d) {
    return d == 0 ? range_word<0>() : d == 1 ? range_word<1>() : d == 2 ? range_word<2>() : 0;
}
__CL_FN size_t get_local_id(uint d) { return along(threadIdx, d, 0); }
__CL_FN size_t get_group_id(uint d) { return along(blockIdx, d, 0); }
__CL_FN size_t get_local_size(uint d) { return along(blockDim, d, 1); }
__CL_FN size_t get_enqueued_local_size(uint d) { return get_local_size(d); }
__CL_FN size_t get_num_groups(uint d) { return along(gridDim, d, 1); }
__CL_FN size_t get_global_size(uint d) { return get_num_groups(d) * get_local_size(d); }
__CL_FN size_t get_global_id(uint d) {
    return get_group_id(d) * get_local_size(d) + get_local_id(d) + get_global_offset(d);
}
__CL_FN uint group_items() { return blockDim.x * blockDim.y * blockDim.z; }
__CL_FN size_t get_local_linear_id() {
    return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}
__CL_FN size_t get_global_linear_id() {
    size_t id = 0;
    __CL_EACH(3) id = id * get_global_size(2 - i) + get_global_id(2 - i) - get_global_offset(2 - i);
    return id;
}

__CL_FN void barrier(uint) { __syncthreads(); }
__CL_FN void work_group_barrier(uint) { __syncthreads(); }
__CL_FN void mem_fence(uint flags) {
    if (flags & CLK_GLOBAL_MEM_FENCE) __threadfence(); else __threadfence_block();
}
__CL_FN void read_mem_fence(uint flags) { mem_fence(flags); }
__CL_FN void write_mem_fence(uint flags) { mem_fence(flags); }
template <class T> __CL_FN void prefetch(const T *, size_t) {}

// The items share a copy and do it at once, so waiting for it is only a barrier.
typedef int event_t;
template <class T>
__CL_FN event_t async_work_group_strided_copy(T *to, const T *from, size_t count, size_t stride, event_t event) {
    // The stride is that of the side in global memory.
    bool gathers = __isShared(to);
    for (size_t at = get_local_linear_id(); at < count; at += group_items())
        to[gathers ? at : at * stride] = from[gathers ? at * stride : at];
    return event;
}
template <class T> __CL_FN event_t async_work_group_copy(T *to, const T *from, size_t count, event_t event) {
    return async_work_group_strided_copy(to, from, count, 1, event);
}
__CL_FN void wait_group_events(int, const event_t *) { __syncthreads(); }

// The types that CUDA's atomics take: `ordered` for min and max, `bits` for the rest.
template <class T> struct atom { typedef T ordered, bits, value; };
template <> struct atom<long> { typedef long long ordered; typedef unsigned long long bits; typedef long value; };
template <> struct atom<ulong> { typedef unsigned long long ordered, bits; typedef ulong value; };

#define __CL_ATOMIC(name, function, as, sign)                                  \
    template <class T> __CL_FN T name(volatile T *p, typename atom<T>::value v) { \
        typedef typename atom<T>::as U;                                        \
        return function((U *)p, sign U(v));                                    \
    }
#define __CL_ATOMICS(prefix)                                                   \
    __CL_ATOMIC(prefix##add, atomicAdd, bits, +)                               \
    __CL_ATOMIC(prefix##sub, atomicAdd, bits, -)                               \
    __CL_ATOMIC(prefix##xchg, atomicExch, bits, +)                             \
    __CL_ATOMIC(prefix##and, atomicAnd, bits, +)                               \
    __CL_ATOMIC(prefix##or, atomicOr, bits, +)                                 \
    __CL_ATOMIC(prefix##xor, atomicXor, bits, +)                               \
    __CL_ATOMIC(prefix##min, atomicMin, ordered, +)                            \
    __CL_ATOMIC(prefix##max, atomicMax, ordered, +)                            \
    template <class T> __CL_FN T prefix##inc(volatile T *p) { return prefix##add(p, 1); } \
    template <class T> __CL_FN T prefix##dec(volatile T *p) { return prefix##sub(p, 1); } \
    template <class T>                                                         \
    __CL_FN T prefix##cmpxchg(volatile T *p, typename atom<T>::value old, typename atom<T>::value v) { \
        typedef typename atom<T>::bits U;                                      \
        return atomicCAS((U *)p, U(old), U(v));                                \
    }
__CL_ATOMICS(atomic_)
__CL_ATOMICS(atom_)

} // namespace __cl
