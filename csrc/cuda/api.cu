#include "api.h"

#include "jobs.cuh"

namespace kan::gpu {
namespace {

__global__ void probe_kernel() {}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace

std::string driver_problem() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "read the driver's version");
  if (driver == 0) return "no NVIDIA driver was found. Install one, on a machine with a GPU";
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return "the NVIDIA driver supports CUDA " + version_text(driver) +
           ", and the kernels were built with " + version_text(CUDART_VERSION) +
           ". Update the driver, or reinstall kan-fast with CUDA_HOME set to an older toolkit";
  }
  return "";
}

std::string device_problem(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, probe_kernel);
  if (status == cudaSuccess) return "";
  cudaGetLastError();
  return std::string("the kernels do not load on this GPU (") + cudaGetErrorString(status) +
         "). They need compute capability 7.5 or higher; if it has that, reinstall kan-fast with "
         "it in TORCH_CUDA_ARCH_LIST";
}

void run(const Plan& plan, const Call& call, const std::vector<Address>& results,
         const Allocate& allocate) {
  const Device device(call.queue);
  if (call.rows > 0) {
    sum_outputs(device, plan, call, results.data());
    sum_inputs(device, plan, call, results.data());
  }
  if (!plan.weights.empty())
    sum_weights(device, plan, call, results.data() + plan.input_results, allocate);
}

}  // namespace kan::gpu
