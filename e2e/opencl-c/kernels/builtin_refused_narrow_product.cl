// The high half of a product depends on the width, which scalars of two types leave open.
// Refused: mul_hi does not take these types
kernel void k(global int *o) {
    o[0] = mul_hi((uchar)o[1], 1000);
}
