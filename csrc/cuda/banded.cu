// Banded systems by L D L^T. Each sweep is serial, with its last K rows in registers. A thread
// factors one input's matrix, and then a thread substitutes for one input and output.
#include "lanes.cuh"

namespace kan::gpu {
namespace {

// Row m of the factors is 1 / D[m], then column m of L under the diagonal.
template <int K>
__global__ void __launch_bounds__(kThreads)
    factor_kernel(const __grid_constant__ BandedSystems job, int64_t first_block) {
  // A warp to an input, though one lane works: a warp's loads from 32 bands would take turns.
  const int64_t input = (first_block + blockIdx.x) * (kThreads / kWarp) + threadIdx.x / kWarp;
  if (input >= job.inputs || threadIdx.x % kWarp != 0) return;
  const double* const band = job.band + input * job.size * (K + 1);
  double* factors = job.factors + input * job.size * (K + 1);
  const auto entry = [&](int m, int j) {
    return m + j < job.size ? __ldg(band + int64_t(m) * (K + 1) + j) : 0.0;
  };

  double corner[K + 1][K + 1];  // [r][c] is what is left of A[m + r, m + c], for r <= c
#pragma unroll
  for (int r = 0; r < K; ++r) {
#pragma unroll
    for (int c = r; c < K; ++c) corner[r][c] = entry(r, c - r);
  }
  for (int m = 0; m < job.size; ++m, factors += K + 1) {
#pragma unroll
    for (int r = 0; r <= K; ++r) corner[r][K] = entry(m + r, K - r);
    double top[K + 1];
#pragma unroll
    for (int c = 0; c <= K; ++c) top[c] = corner[0][c];
    const double inverse = top[0] > job.pivot_floor * entry(m, 0) ? 1 / top[0] : 0;
    factors[0] = inverse;
#pragma unroll
    for (int r = 1; r <= K; ++r) {
      const double multiple = factors[r] = top[r] * inverse;
#pragma unroll
      for (int c = r; c <= K; ++c) corner[r - 1][c - 1] = corner[r][c] - multiple * top[c];
    }
  }
}

template <int K>
__global__ void __launch_bounds__(kThreads)
    substitute_kernel(const __grid_constant__ BandedSystems job, int64_t first_block) {
  const int64_t column = (first_block + blockIdx.x) * kThreads + threadIdx.x;
  const int64_t input = column / job.outputs;
  if (input >= job.inputs) return;
  const double* factors = job.factors + input * job.size * (K + 1);
  int64_t at = input * job.size * job.outputs + column % job.outputs;

  double owed[K + 1] = {};  // to this row and the next K, by the rows above
#pragma unroll 2
  for (int m = 0; m < job.size; ++m, factors += K + 1, at += job.outputs) {
    const double value = __ldg(job.right + at) + owed[0];
    job.solution[at] = value * __ldg(factors);
#pragma unroll
    for (int j = 1; j <= K; ++j) owed[j - 1] = owed[j] - __ldg(factors + j) * value;
  }
  double below[K + 1] = {};  // [j] is the solution j rows down
#pragma unroll 2
  for (int m = job.size; m > 0; --m) {
    factors -= K + 1;
    at -= job.outputs;
    below[0] = job.solution[at];
#pragma unroll
    for (int j = K; j >= 1; --j) {
      below[0] -= __ldg(factors + j) * below[j];
      below[j] = below[j - 1];
    }
    job.solution[at] = below[0];
  }
}

}  // namespace

void solve_banded(const Queue& queue, const BandedSystems& systems) {
  const Device device(queue);
  const int64_t columns = int64_t(systems.inputs) * systems.outputs;
  for_degree(systems.width - 1, [&](auto degree) {
    device.launch(factor_kernel<degree.value>, systems, ceil_div(systems.inputs, kThreads / kWarp),
                  0);
    device.launch(substitute_kernel<degree.value>, systems, ceil_div(columns, kThreads), 0);
  });
}

}  // namespace kan::gpu
