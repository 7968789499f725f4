// A stand-in for the CUDA runtime and driver. It allocates memory, keeps track of streams and
// captures, and counts calls, but it runs no kernel. The host reads zeros from the device.
//
// stand_in.py builds it, and adds a function that just succeeds for every call that is not here.
// STAND_IN_MIB is the card's memory, and STAND_IN_SM its compute capability times ten.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver_types.h"
#include "vector_types.h"

typedef void *Handle;
typedef struct { char *start; size_t size; } Block;

enum { CUDA_VERSION = 13020, MOST_BLOCKS = 65536, MOST_GRID_SIDE = 65535 };
static const size_t CONTEXT_BYTES = 500 << 20, ALIGNMENT = 2 << 20;

// The counts that Python reads.
long launches, triton_launches, host_waits, replays, used_bytes;

static __thread int last_error;

static int fail(int error) { return last_error = error; }
static size_t total_bytes(void) { return (size_t)atol(getenv("STAND_IN_MIB")) << 20; }
static int capability(void) { return atoi(getenv("STAND_IN_SM")); }

// Errors and versions.

int cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}
int cudaPeekAtLastError(void) { return last_error; }
const char *cudaGetErrorString(int error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorStreamCaptureUnsupported) return "not permitted when stream is capturing";
  static __thread char text[48];
  sprintf(text, "error %d of the stand-in driver", error);
  return text;
}
const char *cudaGetErrorName(int error) { return cudaGetErrorString(error); }
int cuGetErrorString(int error, const char **text) { *text = cudaGetErrorString(error); return 0; }
int cudaDriverGetVersion(int *version) { *version = CUDA_VERSION; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = CUDA_VERSION; return 0; }
int cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return 0; }

// The one device.

int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = 1;
  return 0;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *card, int device) {
  size_t shared = capability() < 80 ? 65536 : 101376;
  *card = (struct cudaDeviceProp){
      .major = capability() / 10,
      .minor = capability() % 10,
      .totalGlobalMem = total_bytes(),
      .warpSize = 32,
      .multiProcessorCount = 58,
      .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 1024,
      .maxBlocksPerMultiProcessor = 16,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {2147483647, MOST_GRID_SIDE, MOST_GRID_SIDE},
      .sharedMemPerBlock = 49152,
      .sharedMemPerBlockOptin = shared,
      .sharedMemPerMultiprocessor = shared,
      .regsPerBlock = 65536,
      .regsPerMultiprocessor = 65536,
      .l2CacheSize = 48 << 20,
      .memoryBusWidth = 256,
      .unifiedAddressing = 1,
  };
  sprintf(card->name, "stand-in GPU");
  return 0;
}

static int attribute_of(const struct cudaDeviceProp *card, int attribute) {
  switch (attribute) {
    case cudaDevAttrMaxThreadsPerBlock: return card->maxThreadsPerBlock;
    case cudaDevAttrMaxGridDimX: return card->maxGridSize[0];
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return MOST_GRID_SIDE;
    case cudaDevAttrMaxSharedMemoryPerBlock: return card->sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return card->sharedMemPerBlockOptin;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return card->regsPerBlock;
    case cudaDevAttrWarpSize: return card->warpSize;
    case cudaDevAttrMultiProcessorCount: return card->multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return card->maxThreadsPerMultiProcessor;
    case cudaDevAttrComputeCapabilityMajor: return card->major;
    case cudaDevAttrComputeCapabilityMinor: return card->minor;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1500000;
    case cudaDevAttrGlobalMemoryBusWidth: return card->memoryBusWidth;
    default: return 1;
  }
}
int cudaDeviceGetAttribute(int *value, int attribute, int device) {
  struct cudaDeviceProp card;
  cudaGetDeviceProperties(&card, device);
  *value = attribute_of(&card, attribute);
  return 0;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

// Captures. As on a real card, a call that a capture does not permit fails and spoils it.

static Handle capturing_stream;
static bool is_capturing, is_spoiled;
static long capture_id;

static int forbidden_in_capture(const char *call) {
  if (!is_capturing) return 0;
  fprintf(stderr, "The stand-in driver saw %s during a capture.\n", call);
  is_spoiled = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}
static int work_on(Handle stream) {
  return stream == capturing_stream ? 0 : forbidden_in_capture("work on another stream");
}
static int wait_for(const char *what) {
  host_waits++;
  return forbidden_in_capture(what);
}

int cudaStreamSynchronize(Handle stream) { return wait_for("a wait for a stream"); }
int cudaEventSynchronize(Handle event) { return wait_for("a wait for an event"); }
int cudaDeviceSynchronize(void) { return wait_for("a wait for the device"); }
int cudaEventElapsedTime(float *ms, Handle start, Handle end) { *ms = 5; return 0; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return 0;
}

int cudaStreamBeginCapture(Handle stream, int mode) {
  capturing_stream = stream;
  is_capturing = true;
  is_spoiled = false;
  capture_id++;
  return 0;
}
int cudaStreamEndCapture(Handle stream, Handle *graph) {
  is_capturing = false;
  *graph = is_spoiled ? NULL : (Handle)(capture_id << 8);
  return is_spoiled ? fail(cudaErrorStreamCaptureInvalidated) : 0;
}
int cudaStreamIsCapturing(Handle stream, int *status) {
  *status = is_capturing && stream == capturing_stream;
  return 0;
}
int cudaStreamGetCaptureInfo(Handle stream, int *status, long *id, Handle *graph,
                             Handle *dependencies, Handle *edges, size_t *count) {
  if (id) *id = capture_id;
  if (graph) *graph = (Handle)(capture_id << 8);
  if (count) *count = 0;
  return cudaStreamIsCapturing(stream, status);
}
int cudaGraphGetNodes(Handle graph, Handle nodes, size_t *count) { *count = 1; return 0; }
int cudaGraphLaunch(Handle graph, Handle stream) { replays++; return 0; }

// Memory. The device's is mapped but never touched, so it costs the host nothing.

static Block device_blocks[MOST_BLOCKS], pinned_blocks[MOST_BLOCKS];

static void remember(Block *blocks, char *start, size_t size) {
  while (blocks->size) blocks++;
  *blocks = (Block){start, size};
}
static Block *block_at(Block *blocks, const char *address) {
  for (Block *block = blocks; block->start; block++)
    if (address >= block->start && address < block->start + block->size) return block;
  return NULL;
}

int cudaMemGetInfo(size_t *free, size_t *total) {
  *total = total_bytes();
  *free = *total - CONTEXT_BYTES - used_bytes;
  return 0;
}
int cudaMalloc(Handle *address, size_t size) {
  if (used_bytes + size + CONTEXT_BYTES > total_bytes()) return fail(cudaErrorMemoryAllocation);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  size_t mapped = (size_t)mmap(NULL, size + ALIGNMENT, PROT_READ | PROT_WRITE, flags, -1, 0);
  *address = (Handle)((mapped + ALIGNMENT - 1) & ~(ALIGNMENT - 1));
  remember(device_blocks, *address, size);
  used_bytes += size;
  return 0;
}
int cudaFree(Handle address) {
  Block *block = block_at(device_blocks, address);
  if (forbidden_in_capture("cudaFree")) return last_error;
  if (block) {
    munmap(address, block->size);
    used_bytes -= block->size;
    block->size = 0;
  }
  return 0;
}
int cudaHostAlloc(Handle *address, size_t size, int flags) {
  if (posix_memalign(address, 4096, size)) return fail(cudaErrorMemoryAllocation);
  remember(pinned_blocks, *address, size);
  return 0;
}
int cudaFreeHost(Handle address) {
  Block *block = block_at(pinned_blocks, address);
  if (block) block->size = 0;
  free(address);
  return 0;
}

static int memory_type(const char *address) {
  if (block_at(device_blocks, address)) return cudaMemoryTypeDevice;
  return block_at(pinned_blocks, address) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
}
int cudaPointerGetAttributes(struct cudaPointerAttributes *found, char *address) {
  *found = (struct cudaPointerAttributes){.type = memory_type(address), .devicePointer = address};
  return 0;
}
int cuPointerGetAttribute(Handle *value, int attribute, char *address) {
  *value = address;
  return memory_type(address) == cudaMemoryTypeUnregistered;
}

int cudaMemcpyAsync(Handle to, Handle from, size_t size, int kind, Handle stream) {
  if (kind == cudaMemcpyDeviceToHost) memset(to, 0, size);
  if (kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyHostToDevice)
    return forbidden_in_capture("a copy to or from the host");
  launches++;
  return work_on(stream);
}
int cudaMemsetAsync(Handle to, int value, size_t size, Handle stream) {
  launches++;
  return work_on(stream);
}

// Kernels.

static int launch(dim3 grid, Handle stream) {
  launches++;
  if (!grid.x || !grid.y || !grid.z || grid.y > MOST_GRID_SIDE || grid.z > MOST_GRID_SIDE)
    return fail(cudaErrorInvalidConfiguration);
  return work_on(stream);
}
int cudaLaunchKernel(Handle kernel, dim3 grid, dim3 block, Handle arguments, size_t shared,
                     Handle stream) {
  return launch(grid, stream);
}
int __cudaLaunchKernel(Handle kernel, dim3 grid, dim3 block, Handle arguments, size_t shared,
                       Handle stream) {
  return launch(grid, stream);
}
int cudaLaunchKernelExC(cudaLaunchConfig_t *config) {
  return launch(config->gridDim, config->stream);
}

// Triton launches its kernels through the driver.
typedef struct { dim3 grid, block; unsigned shared; Handle stream; } DriverLaunch;
int cuLaunchKernelEx(DriverLaunch *config) {
  triton_launches++;
  return launch(config->grid, config->stream);
}
int cuLaunchKernel(Handle kernel, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, Handle stream) {
  return cuLaunchKernelEx(&(DriverLaunch){.grid = {x, y, z}, .stream = stream});
}

// Compiled CUDA code passes a launch's shape through these two.
static __thread DriverLaunch pushed;
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, Handle stream) {
  pushed = (DriverLaunch){grid, block, shared, stream};
  return 0;
}
int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, Handle *stream) {
  *grid = pushed.grid;
  *block = pushed.block;
  *shared = pushed.shared;
  *stream = pushed.stream;
  return 0;
}
Handle __cudaRegisterFatBinary(void) {
  static Handle binary;
  return &binary;
}

int cudaFuncGetAttributes(struct cudaFuncAttributes *found) {
  int built_for = capability() == 89 ? 86 : capability();  // Torch has no kernels of 8.9's own.
  *found = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .numRegs = 32,
                                       .ptxVersion = built_for, .binaryVersion = built_for};
  return 0;
}
int cuFuncGetAttribute(int *value, int attribute) {
  enum { MOST_THREADS = 0, REGISTERS = 4 };
  *value = attribute == MOST_THREADS ? 1024 : attribute == REGISTERS ? 32 : 0;
  return 0;
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { *blocks = 2; return 0; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 2; return 0; }

// Calls that only have to give a new handle.

static long last_handle = 0x1000;
#define GIVES_HANDLE(name) \
  int name(Handle *handle) { *handle = (Handle)(last_handle += 16); return 0; }
GIVES_HANDLE(__cudaGetKernel)
GIVES_HANDLE(cuCtxGetCurrent)
GIVES_HANDLE(cuDevicePrimaryCtxRetain)
GIVES_HANDLE(cuModuleGetFunction)
GIVES_HANDLE(cuModuleLoad)
GIVES_HANDLE(cuModuleLoadData)
GIVES_HANDLE(cuModuleLoadDataEx)
GIVES_HANDLE(cublasCreate_v2)
GIVES_HANDLE(cublasLtCreate)
GIVES_HANDLE(cublasLtMatmulDescCreate)
GIVES_HANDLE(cublasLtMatmulPreferenceCreate)
GIVES_HANDLE(cublasLtMatrixLayoutCreate)
GIVES_HANDLE(cudaEventCreate)
GIVES_HANDLE(cudaEventCreateWithFlags)
GIVES_HANDLE(cudaGraphInstantiate)
GIVES_HANDLE(cudaGraphInstantiateWithFlags)
GIVES_HANDLE(cudaStreamCreateWithFlags)
GIVES_HANDLE(cudaStreamCreateWithPriority)
GIVES_HANDLE(cusolverDnCreate)
GIVES_HANDLE(cusolverDnCreateParams)

// cuBLAS and cuSOLVER. Only the last arguments of these calls matter.

#define EIGHT_UNUSED Handle a, Handle b, Handle c, Handle d, Handle e, Handle f, Handle g, Handle h
static int small_workspace(size_t *on_device, size_t *on_host) {
  *on_device = *on_host = 64;
  return 0;
}
int cublasLtMatmulAlgoGetHeuristic(EIGHT_UNUSED, Handle results, int *count) {
  *count = 1;
  return 0;
}
int cusolverDnXpotrf_bufferSize(EIGHT_UNUSED, size_t *on_device, size_t *on_host) {
  return small_workspace(on_device, on_host);
}
int cusolverDnXgeqrf_bufferSize(EIGHT_UNUSED, Handle i, Handle j, size_t *on_device,
                                size_t *on_host) {
  return small_workspace(on_device, on_host);
}
int cusolverDnXsyevd_bufferSize(EIGHT_UNUSED, Handle i, Handle j, Handle k, size_t *on_device,
                                size_t *on_host) {
  return small_workspace(on_device, on_host);
}
int cusolverDnXsyevBatched_bufferSize(EIGHT_UNUSED, Handle i, Handle j, Handle k,
                                      size_t *on_device, size_t *on_host) {
  return small_workspace(on_device, on_host);
}

// Torch looks some calls up by name.

static int succeed(void) { return 0; }
int cuGetProcAddress_v2(const char *name, Handle *function, int version, long flags, int *status) {
  Handle own = dlsym(RTLD_DEFAULT, name);
  *function = own ? own : (Handle)succeed;
  if (status) *status = 0;
  return 0;
}
int cudaGetDriverEntryPointByVersion(const char *name, Handle *function, unsigned version,
                                     long flags, int *status) {
  return cuGetProcAddress_v2(name, function, version, flags, status);
}
int cuGetExportTable(void) { return cudaErrorNotSupported; }
