// The types of C's expressions, its implicit conversions, and the counts of shifts.
// Right: o = {4, 4, 4, 2, 2, 256, 2, 1, 3, -1, 4, 2, 10, 1}
enum colour { RED, GREEN, BLUE };
int __attribute__((overloadable)) which(global int *p) { return 1; }
int __attribute__((overloadable)) which(private int *p) { return 2; }
int __attribute__((overloadable)) width(char c) { return 1; }
int __attribute__((overloadable)) width(int c) { return 4; }
kernel void k(global int *o) {
    char small = 1;
    int n = 33 + o[63];
    o[0] = sizeof(!n);
    o[1] = width(n > 1);
    o[2] = width(n ? small : small);
    o[3] = 1 << n;
    o[4] = abs(1) << n;
    o[5] = small << 40;
    enum colour c = 1;
    c++;
    o[6] = c;
    global void *any = o;
    global int *back = any + 4;
    o[7] = back - o;
    o[8] = which(o) + which(&n);
    o[9] = '\xff';
    long wide = 1;
    wide <<= n + 33;
    o[10] = wide;
    o[11] = ({ int t = 1; t + 1; });
    o[12] = '\n';
    o[13] = back != NULL;
}
