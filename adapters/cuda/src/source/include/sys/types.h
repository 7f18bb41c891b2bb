// The short names that kernels use because Linux's <stdlib.h> brings them in.
#pragma once

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
