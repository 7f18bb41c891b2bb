// A scalar mask for vectors could mean its truth or its top bit.
// Refused: select needs a mask
kernel void k(global int *o) {
    o[0] = select((int2)(1), (int2)(2), o[1]).x;
}
