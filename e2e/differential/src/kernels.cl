// A cell is a row of lanes, which all hold the same number. Each kernel has a twin in kernels.rs.

kernel void advance(global uint* x, uint by) {
    size_t i = get_global_id(0);
    x[i] = x[i] * 3u + by + 1u;
}

kernel void narrow(global uint* x) {
    size_t i = get_global_id(1) * get_global_size(0) + get_global_id(0);
    x[i] %= 3u;
}

// One item a lane, so that the result is defined however the two slices overlap.
kernel void blend(global uint* dst, global const uint* src, uint cells, uint by) {
    size_t lane = get_global_id(0), lanes = get_global_size(0);
    for (uint cell = 0; cell < cells; cell++) {
        size_t to = cell * lanes + lane, from = (cells - 1 - cell) * lanes + lane;
        dst[to] = dst[to] * 7u + src[from] * 3u + by + 1u;
    }
}

// The same as `advance`, for a signature that takes a raw pointer.
kernel void advance_at(global uint* x, uint by) {
    size_t i = get_global_id(0);
    x[i] = x[i] * 3u + by + 1u;
}

// Each work-group has one item. `src` may be null.
kernel void stage(global uint* dst, global const uint* src, local uint* room) {
    size_t i = get_global_id(0);
    room[0] = src ? src[i] : 9u;
    dst[i] = dst[i] * 5u + room[0];
}
