// Initialisers, layout attributes, jumps past declarations, and a kernel that calls a kernel.
// Right: o = {6, 70, 345, 5, 16, 9, 12, 1065353216, 3, 8, 4, 98, 21, 6}
typedef struct { int a[2]; struct { int b, c; } in; } nest;
typedef struct __attribute__((packed)) { char tag; int value; } tight;
typedef struct { char tag; int value __attribute__((aligned(8))); } loose;
typedef union { int bits; float real; } either;
constant int SPARSE[] = {[4] = 7, 0, [1] = 2};
constant char WORD[] = "abc";
constant nest FLAT[] = {1, 2, 3, 4, 5};
int sum(const int *p) { return p[0] + p[1]; }
kernel void put(global int *o, int value) { *o = value; }
kernel void k(global int *o) {
    o[0] = sizeof SPARSE / sizeof *SPARSE;
    o[1] = SPARSE[4] * 10 + SPARSE[3];
    o[2] = FLAT[0].in.b * 100 + FLAT[0].in.c * 10 + FLAT[1].a[0];
    o[3] = sizeof(tight);
    o[4] = sizeof(loose);
    global tight *t = (global tight *)(o + 32);
    t[1] = (tight){.value = 9};
    o[5] = t[1].value + t[1].tag;
    nest n = {.in.b = 5.5, 7};
    o[6] = n.in.b + n.in.c + n.a[1];
    either e = {.real = 1};
    o[7] = e.bits;
    int *kept = (int[]){1, 2};
    o[8] = sum(kept);
    if (o[63]) goto done;
    const int passed = 8, list[2] = {1, 3};
    o[9] = passed;
    switch (passed) {
    case 7:;
        int unused = 1;
    case 4 + 4:
        o[10] = sum(list);
    }
done:
    o[11] = WORD[1];
    put(o + 12, 21);
    loose l = {1, 6};
    o[13] = l.value;
}
