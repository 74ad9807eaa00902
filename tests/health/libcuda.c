/* Stands in for NVIDIA's driver library. Device memory is ours, and the burn-in's kernel is redone in C.
 *
 * CUDA_FAKE_VERSION, _COUNT and _MIB say what there is, and cuInit takes _START_SECONDS.
 * _INIT, _CONTEXT, _LOAD and _SYNC are error codes; the file _NOT_READY makes one cuInit fail.
 * The last device has the flaw _FLAW, and a launch renames _BEFORE to _AFTER.
 * Another program holds _HELD_MIB of each device, and a process that has allocated memory locks the file _IN_USE.
 *
 * _PEERS is what happens between the last two devices, though the driver says that they can access each other:
 * `lost writes`, `bad reads`, `hang`, `error`, `crash`, or `wedge`, a hang that makes the file _WEDGED, with which
 * every cuInit fails. With `none`, no device has a peer.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#ifndef CUDA_VERSION /* `-include cuda.h` checks what follows against the real declarations */
typedef int CUresult, CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct { char bytes[16]; } CUuuid;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream;
#endif
#define TEXT(name) (getenv("CUDA_FAKE_" name) ?: "")
#define NUMBER(name, otherwise) (*TEXT(name) ? atoi(TEXT(name)) : otherwise)
#define IN_CONTEXT if (!current) return 201
#define HAS(flaw) (current == NUMBER("COUNT", 1) && !strcmp(TEXT("FLAW"), flaw))
#define PEERS(flaw) (!strcmp(TEXT("PEERS"), flaw))
#define ROOM (100 * 1024)

static int ready, pending[32]; /* by context, which is the device plus 1 */
static __thread intptr_t current;
static size_t taken[32];
static unsigned peers[32];
static _Alignas(8) char memory[32][ROOM];

static int owner(const void *place) { return ((const char *)place - memory[0]) / ROOM; }

static const char *visible(void) { return getenv("CUDA_VISIBLE_DEVICES"); }

CUresult cuDriverGetVersion(int *version) { *version = NUMBER("VERSION", 13000); return 0; }
CUresult cuGetErrorName(CUresult code, const char **name) {
    *name = code == 802 ? "CUDA_ERROR_SYSTEM_NOT_READY" : code == 214 ? "CUDA_ERROR_ECC_UNCORRECTABLE" : NULL;
    return !*name;
}
CUresult cuInit(unsigned flags) {
    if (!unlink(TEXT("NOT_READY"))) return 802;
    if (!strcmp(TEXT("FLAW"), "crash")) abort();
    if (!strcmp(TEXT("FLAW"), "hang")) sleep(600);
    if (!access(TEXT("WEDGED"), F_OK)) return 999;
    sleep(NUMBER("START_SECONDS", 0));
    ready = !flags && NUMBER("COUNT", 1);
    return NUMBER("INIT", ready ? 0 : 100);
}
CUresult cuDeviceGetCount(int *count) { *count = visible() ? 1 : NUMBER("COUNT", 1); return ready ? 0 : 3; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = visible() ? atoi(visible()) : ordinal; return 0; }
CUresult cuDeviceGetUuid(CUuuid *id, CUdevice device) { memset(id, 0, 16); id->bytes[15] = device; return 0; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) { *bytes = (size_t)NUMBER("MIB", 143167) << 20; return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)(intptr_t)(device + 1);
    return NUMBER("CONTEXT", 0);
}
CUresult cuCtxSetCurrent(CUcontext context) { current = (intptr_t)context; return 0; }
CUresult cuCtxSynchronize(void) {
    IN_CONTEXT;
    if (pending[current] < 0) sleep(600);
    return NUMBER("SYNC", pending[current]);
}
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    *can = device != peer && !PEERS("none");
    return ready ? 0 : 3;
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    IN_CONTEXT;
    if (flags || (intptr_t)peer == current || PEERS("none")) return flags ? 1 : 217;
    if (peers[current] >> (intptr_t)peer & 1) return 704;
    if (__builtin_popcount(peers[current]) == 8) return 711; /* the limit without an NVSwitch */
    peers[current] |= 1u << (intptr_t)peer;
    return 0;
}
CUresult cuCtxDisablePeerAccess(CUcontext peer) {
    IN_CONTEXT;
    if (!(peers[current] >> (intptr_t)peer & 1)) return 705;
    peers[current] ^= 1u << (intptr_t)peer;
    return 0;
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    return strstr(image, ".entry burn(") ? NUMBER("LOAD", 0) : 218;
}
CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) { return strcmp(name, "burn") ? 500 : 0; }
CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    IN_CONTEXT;
    *free = ROOM - taken[current];
    *total = ROOM + ((size_t)NUMBER("HELD_MIB", 0) << 20);
    return 0;
}
CUresult cuMemAlloc_v2(CUdeviceptr *place, size_t bytes) {
    IN_CONTEXT;
    if (bytes > ROOM - taken[current]) return 2;
    *place = (CUdeviceptr)memset(memory[current] + taken[current], 0xA5, bytes);
    taken[current] += bytes;
    flock(open(TEXT("IN_USE"), O_RDONLY), LOCK_SH);
    return 0;
}
CUresult cuMemsetD32_v2(CUdeviceptr place, unsigned value, size_t words) {
    while (words--) ((uint32_t *)place)[words] = value;
    return 0;
}
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) { memcpy(to, (void *)from, bytes); return 0; }
CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **values, void **extra) {
    IN_CONTEXT;
    if (gy * gz * by * bz != 1 || threads > 1024 || shared || stream || extra) return 1;
    uint32_t *words = *(uint32_t **)values[0], *counter = *(uint32_t **)values[1];
    uint32_t seed = *(uint32_t *)values[2], rounds = *(uint32_t *)values[3] + HAS("arithmetic");
    int is_remote = owner(words) != current;
    int is_flawed = is_remote && owner(words) + current == 2 * NUMBER("COUNT", 1) - 1;
    /* Like the real one, a launch returns at once, and its error shows later. PCIe has no atomic additions. */
    if ((is_remote && !(peers[current] >> owner(words) & 1)) || (counter && owner(counter) != current))
        pending[current] = 700;
    if (is_flawed && PEERS("crash")) abort();
    if (is_flawed && PEERS("error")) pending[current] = 719;
    if (is_flawed && PEERS("wedge")) creat(TEXT("WEDGED"), 0600);
    if (is_flawed && (PEERS("hang") || PEERS("wedge"))) pending[current] = -1;
    if (pending[current] || (is_flawed && !counter && PEERS("lost writes"))) return 0;
    for (uint32_t i = 0; i < blocks * threads; i++) {
        uint32_t hash = i * 2654435761u + seed, word = hash ^ (uint32_t)((hash >> 16) + 4 * rounds * *(float *)values[4]);
        if (counter) *counter += (is_flawed && PEERS("bad reads") ? ~0u : words[i]) != word; else words[i] = word;
    }
    if (!counter && HAS("bit")) words[7] ^= 4;
    rename(TEXT("BEFORE"), TEXT("AFTER"));
    return 0;
}
