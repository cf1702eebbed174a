// Stands in for CUDA's header, so that the product's sources compile unchanged for the host.
// It has only what they use: a call that synchronises, allocates or copies would not compile.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#include "threads.h"

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() emulation::barrier(__FILE__, __LINE__)
#define threadIdx (emulation::Index{emulation::thread_index()})
#define blockIdx (emulation::Index{emulation::block_index()})
#define CUDART_VERSION 13000

using std::max;
using std::min;

struct alignas(16) int4 {
  int x, y, z, w;
};

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

template <class T>
T __ldg(const T* address) {
  return *address;
}

// Not atomic, so that the thread sanitizer reports sums whose order would depend on timing.
template <class T>
void atomicAdd(T* address, T value) {
  *address += value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  if (mask != 0xffffffffu) emulation::fail("only shuffles of whole warps are emulated");
  return T(emulation::shuffle_xor(value, distance));
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxGridDimX
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {};
using cudaStream_t = struct Stream*;

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }

inline cudaError_t cudaDriverGetVersion(int* version) {
  *version = emulation::gpu.driver;
  return cudaSuccess;
}

inline cudaError_t cudaSetDevice(int device) {
  emulation::gpu.selected = device;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int) {
  const auto& gpu = emulation::gpu;
  const int values[] = {gpu.multiprocessors, gpu.shared_bytes, gpu.grid_limit};
  *value = values[name];
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  if (bytes > emulation::gpu.shared_bytes) return cudaErrorInvalidConfiguration;
  emulation::gpu.shared_granted[reinterpret_cast<void*>(kernel)] = bytes;
  return cudaSuccess;
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

template <class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Arguments...),
                               Arguments... arguments) {
  const bool ran = emulation::launch(reinterpret_cast<void*>(kernel), config->gridDim.x,
                                     config->blockDim.x, config->dynamicSmemBytes,
                                     uintptr_t(config->stream), [&] { kernel(arguments...); });
  return ran ? cudaSuccess : cudaErrorInvalidConfiguration;
}
