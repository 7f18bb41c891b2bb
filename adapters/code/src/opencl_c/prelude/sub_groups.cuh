// The functions of cl_khr_subgroups. A sub-group is a warp, and a group's last one may be short.

namespace __cl {

__CL_FN uint get_sub_group_id() { return uint(get_local_linear_id()) / 32; }
__CL_FN uint get_sub_group_local_id() { return uint(get_local_linear_id()) % 32; }
__CL_FN uint get_num_sub_groups() { return (group_items() + 31) / 32; }
__CL_FN uint get_enqueued_num_sub_groups() { return get_num_sub_groups(); }
__CL_FN uint get_max_sub_group_size() { return group_items() < 32 ? group_items() : 32; }
__CL_FN uint get_sub_group_size() {
    uint left = group_items() - get_sub_group_id() * 32;
    return left < 32 ? left : 32;
}
__CL_FN uint warp_members() { return ~0u >> (32 - get_sub_group_size()); }
__CL_FN void sub_group_barrier(uint) { __syncwarp(warp_members()); }

// Narrower integers become int, as there is no overload for them.
template <class T> __CL_FN auto sub_group_broadcast(T x, uint from) {
    static_assert(is_number<T>, "sub-group functions take scalars");
    return __shfl_sync(warp_members(), +x, from);
}

template <class F, class T> __CL_FN T warp_scan(T x) {
    uint me = get_sub_group_local_id();
    __CL_EACH(5) {
        bool reaches = me >= 1u << i;
        T earlier = sub_group_broadcast(x, reaches ? me - (1u << i) : me);
        if (reaches) x = F::template of<T>(earlier, x);
    }
    return x;
}
template <class T> __CL_FN T extreme(bool high) {
    if constexpr (is_real<T>) return high ? INFINITY : -INFINITY; else return high ? highest<T> : lowest<T>;
}

#define __CL_COLLECTIVE(name, identity)                                                        \
    template <class T> __CL_FN auto sub_group_scan_inclusive_##name(T x) { return warp_scan<name##_lane>(+x); } \
    template <class T> __CL_FN auto sub_group_reduce_##name(T x) {                             \
        return sub_group_broadcast(sub_group_scan_inclusive_##name(x), get_sub_group_size() - 1); \
    }                                                                                          \
    template <class A> __CL_FN auto sub_group_scan_exclusive_##name(A x) {                     \
        typedef decltype(+x) T;                                                                \
        uint me = get_sub_group_local_id();                                                    \
        T earlier = sub_group_broadcast(sub_group_scan_inclusive_##name(x), me ? me - 1 : 0);  \
        return me ? earlier : identity;                                                        \
    }
__CL_LANE(T, add, (T x, T y), return x + y)
__CL_COLLECTIVE(add, T(0))
__CL_COLLECTIVE(min, extreme<T>(true))
__CL_COLLECTIVE(max, extreme<T>(false))
template <class T> __CL_FN int sub_group_all(T holds) { return sub_group_reduce_min(int(holds) != 0); }
template <class T> __CL_FN int sub_group_any(T holds) { return sub_group_reduce_max(int(holds) != 0); }

} // namespace __cl
