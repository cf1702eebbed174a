// The normal equations of a spline refit.
//
// A warp owns one new spline of one input, and so one row of each result. It cuts that spline's
// points into runs that share an old span and a new one, and its lanes sum products of basis values
// over each run. The outputs enter once per run, so a point's cost does not depend on their number.
#include "bases.cuh"

namespace kan::gpu {
namespace {

// The first position in [begin, end) whose point is not below `bound`, or else `end`.
KAN_DEVICE int64_t lower_bound(const double* points, int64_t begin, int64_t end, double bound) {
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (__ldg(points + middle) < bound) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// The span of x, and the next knot above x, at which other splines take over.
struct Span {
  int index;
  double end;

  KAN_DEVICE Span(const double* knots, int count, double x) {
    index = find_span<int>(x, count, [&](int at) { return __ldg(knots + at); });
    end = __ldg(knots + (x < __ldg(knots) ? 0 : index + 1));
    if (x >= end) end = INFINITY;
  }
};

template <int K>
KAN_DEVICE void evaluate(const double* knots, int size, int span, double x,
                         double (&values)[K + 1]) {
  splines_in_span<K>(knots, size + K + 1, span, x).evaluate(0, values);
}

template <int K>
__global__ void __launch_bounds__(kThreads, 1)
    moments_kernel(const __grid_constant__ Moments job, int64_t first_block) {
  const int lane = threadIdx.x % kWarp;
  const int64_t row = (first_block + blockIdx.x) * (kThreads / kWarp) + threadIdx.x / kWarp;
  const int m = int(row % job.new_size);
  const int64_t input = row / job.new_size % job.inputs, chunk = row / job.new_size / job.inputs;
  if (chunk >= job.chunks) return;
  const double* const knots = job.knots + input * (job.size + K + 1);
  const double* const new_knots = job.new_knots + input * (job.new_size + K + 1);
  const double* const points = job.points + input * job.count;
  double* const band = job.band + row * (K + 1);
  double* const right = job.right + row * job.outputs;
  for (int o = lane; o < job.outputs; o += kWarp) right[o] = 0;

  const int64_t lowest = lower_bound(points, 0, job.count, __ldg(new_knots + m));
  const int64_t under =
      lower_bound(points, lowest, job.count, __ldg(new_knots + m + K + 1)) - lowest;
  const int64_t end = lowest + under * (chunk + 1) / job.chunks;
  double own_band = 0;  // lane j keeps band[j]
  for (int64_t start = lowest + under * chunk / job.chunks, stop; start < end; start = stop) {
    const double lead = __ldg(points + start);
    const Span old_span(knots, job.size + K + 1, lead), new_span(new_knots + m, K + 2, lead);
    stop = lower_bound(points, start + 1, end, fmin(old_span.end, new_span.end));
    const int own = K - new_span.index;  // spline m's place among those that are alive

    double with_new[K + 1] = {}, with_old[K + 1] = {};
#pragma unroll 1
    for (int64_t p = start + lane; p < stop; p += kWarp) {
      const double x = __ldg(points + p);
      double values[K + 1];
      evaluate<K>(new_knots, job.new_size, m + new_span.index, x, values);
      double weight = 0;  // a run-time index would move the array out of registers
#pragma unroll
      for (int j = 0; j <= K; ++j) weight += values[j] * (j == own);
      if (job.masses) weight *= __ldg(job.masses + input * job.count + p);
#pragma unroll
      for (int j = 0; j <= K; ++j) with_new[j] += weight * values[j];
      evaluate<K>(knots, job.size, old_span.index, x, values);
#pragma unroll
      for (int j = 0; j <= K; ++j) with_old[j] += weight * values[j];
    }
    sum_over_lanes(with_new, kWarp);
    sum_over_lanes(with_old, kWarp);

#pragma unroll
    for (int j = 0; j <= K; ++j) own_band += with_new[j] * (j == own + lane);
#pragma unroll 1
    for (int o = lane; o < job.outputs; o += kWarp) {
      double sum = right[o];
#pragma unroll
      for (int j = 0; j <= K; ++j) {
        const int old = old_span.index - K + j;
        if (old >= 0 && old < job.size)
          sum += with_old[j] * __ldg(job.coefficients + (input * job.size + old) * job.outputs + o);
      }
      right[o] = sum;
    }
  }
  if (lane <= K) band[lane] = m + lane < job.new_size ? own_band : 0;
}

}  // namespace

void spline_moments(const Queue& queue, const Moments& moments) {
  const int64_t rows = int64_t(moments.chunks) * moments.inputs * moments.new_size;
  for_degree(moments.degree, [&](auto degree) {
    Device(queue).launch(moments_kernel<degree.value>, moments, ceil_div(rows, kThreads / kWarp),
                         0);
  });
}

}  // namespace kan::gpu
