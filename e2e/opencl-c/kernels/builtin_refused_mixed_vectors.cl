// A built-in function does not convert one vector to another's type.
// Refused: min does not take these types
kernel void k(global int *o) {
    o[0] = min((int2)(o[1]), (uint2)(1)).x;
}
