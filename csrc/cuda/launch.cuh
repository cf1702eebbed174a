// Checked launches on one device and stream. Nothing here waits for the device or copies to it.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "api.h"

namespace kan::gpu {

constexpr int kThreads = 256;  // in every block
constexpr int kWarp = 32;

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that a later call does not inherit it
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " +
                           cudaGetErrorString(status));
}

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// `wanted`, brought within 1 to `most`.
inline int up_to(int64_t wanted, int64_t most) {
  return int(std::max<int64_t>(1, std::min(wanted, most)));
}

inline int ceil_power_of_two(int n) {
  int power = 1;
  while (power < n) power *= 2;
  return power;
}

// Calls body(std::integral_constant<int, degree>) on the host.
template <int K = 1, class Body>
void for_degree(int degree, Body body) {
  if constexpr (K > kMaxDegree) {
    throw std::invalid_argument("expected splines of degree 1 to 7");
  } else if (degree == K) {
    body(std::integral_constant<int, K>{});
  } else {
    for_degree<K + 1>(degree, body);
  }
}

class Device {
 public:
  explicit Device(const Queue& queue) : stream_(reinterpret_cast<cudaStream_t>(queue.stream)) {
    const auto attribute = [&](cudaDeviceAttr name) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, name, queue.device), "query the device");
      return value;
    };
    check(cudaSetDevice(queue.device), "select the device");
    multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
    shared_limit = std::min(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin), kSharedBudget);
    grid_limit_ = attribute(cudaDevAttrMaxGridDimX);
  }

  // Runs blocks 0 to `blocks` - 1, in several grids if one cannot hold them. The kernel's second
  // argument is the number of its grid's first block.
  template <class Job>
  void launch(void (*kernel)(Job, int64_t), Job job, int64_t blocks, size_t shared_bytes) const {
    static_assert(sizeof(Job) + sizeof(int64_t) <= 4096, "past the limit on kernel arguments");
    if (shared_bytes > kSharedWithoutAsking) {
      // Always the same value, so that threads that launch one kernel cannot undercut each other.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit),
            "reserve shared memory");
    }
    cudaLaunchConfig_t config{};
    config.blockDim = dim3(kThreads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream_;
    for (int64_t first = 0; first < blocks; first += grid_limit_) {
      config.gridDim = dim3(up_to(blocks - first, grid_limit_));
      check(cudaLaunchKernelEx(&config, kernel, job, first), "launch a kernel");
    }
  }

  int multiprocessors;
  int shared_limit;  // bytes per block

 private:
  static constexpr size_t kSharedWithoutAsking = 48 * 1024;
  static constexpr int kSharedBudget = 96 * 1024;  // two blocks to an H100 multiprocessor

  cudaStream_t stream_;
  int grid_limit_;
};

}  // namespace kan::gpu
