// A libcuda.so.1 for CUDA 12.8 on sm_90 that runs nothing. It keeps the state that the tests ask about.
// Every other call comes from the test, as a function that only succeeds.

#include <stddef.h>
#include <string.h>

enum { INVALID_VALUE = 1, NO_BINARY = 209, NEWER_PTX = 222 };
enum { MAX_DYNAMIC_SHARED = 8, COMPUTE_MAJOR = 75, COMPUTE_MINOR = 76 };

static __thread void* current;
static int shared_limit = 49152;
// The tests read and write these.
int retained, cubins, refuses_cubins, linked_inputs, event_waits;

int cuDriverGetVersion(int* version) { *version = 12080; return 0; }
// NVRTC asks the driver for this, and does without.
int cuGetExportTable(void) { return INVALID_VALUE; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetAttribute(int* value, int which) {
    *value = which == COMPUTE_MAJOR ? 9 : which == COMPUTE_MINOR ? 0 : 1 << 17;
    return 0;
}
int cuDevicePrimaryCtxRetain(void** context) { *context = &retained; retained++; return 0; }
int cuDevicePrimaryCtxRelease_v2(void) { retained--; return 0; }
int cuCtxGetCurrent(void** context) { *context = current; return 0; }
int cuCtxSetCurrent(void* context) { current = context; return 0; }
int cuEventSynchronize(void) { event_waits++; return 0; }

int cuModuleLoadDataEx(void** module, const char* image) {
    *module = &cubins;
    if (image[0] == 0x7f) return refuses_cubins ? NO_BINARY : (cubins++, 0);
    return strstr(image, ".version 9.") || strstr(image, "too_new_instruction") ? NEWER_PTX : 0;
}
int cuModuleGetGlobal_v2(size_t* address, size_t* bytes, void* module, const char* name) {
    *address = name[0] << 8;
    *bytes = 4;
    return 0;
}
int cuLinkAddData_v2(void) { linked_inputs++; return 0; }
int cuLinkComplete(void* linker, const char** image) { *image = "linked"; return 0; }

int cuFuncGetAttribute(int* value, int which) {
    *value = which == MAX_DYNAMIC_SHARED ? shared_limit : 0;
    return 0;
}
int cuFuncSetAttribute(void* function, int which, int value) {
    if (which == MAX_DYNAMIC_SHARED) shared_limit = value;
    return 0;
}
int cuLaunchKernelEx(const int* config) { return config[6] > shared_limit ? INVALID_VALUE : 0; }
