// From the chunks' partial sums to the gradients in coefficients, scale and base.
//
// A block owns one input and a few outputs. Its threads are groups x columns x lanes: a group takes
// some slots, a column one output, and a lane some chunks.
#pragma once

#include "operands.cuh"

namespace kan::gpu {

template <class T>
struct FinishJob {
  Layer<T> layer;
  const T* partials;               // (chunks, inputs, size + 1, outputs)
  T *coefficients, *scale, *base;  // the gradients; null where the layer has no such weight
  int chunks, lanes, columns, column_tiles;  // lanes and columns are powers of two
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    finish_weights_kernel(const __grid_constant__ FinishJob<T> job, int64_t first_block) {
  const Layer<T>& layer = job.layer;
  const int64_t block = first_block + blockIdx.x;
  const int thread = threadIdx.x, width = job.lanes * job.columns, groups = kThreads / width;
  const int lane = thread % job.lanes, group = thread / width;
  const int input = int(block / job.column_tiles);
  const int o = int(block % job.column_tiles) * job.columns + thread % width / job.lanes;
  const bool writes = o < layer.outputs && lane == 0;
  const int64_t edge = layer.edge_row(input) + o;
  const int64_t per_input = (int64_t(layer.size) + 1) * layer.outputs;
  const T scale = writes && layer.scale ? __ldg(layer.scale + edge) : T(1);

  T by_scale = 0;
  for (int start = 0; start <= layer.size; start += groups) {  // alike for all, as shuffles need
    const int slot = start + group;
    T sum[1] = {};
    if (slot <= layer.size && o < layer.outputs) {
      const T* partial = job.partials + input * per_input + int64_t(slot) * layer.outputs + o;
#pragma unroll 4
      for (int chunk = lane; chunk < job.chunks; chunk += job.lanes)
        sum[0] += __ldg(partial + chunk * (layer.inputs * per_input));
    }
    sum_over_lanes(sum, job.lanes);
    if (writes && slot < layer.size) {
      const int64_t at = (int64_t(input) * layer.size + slot) * layer.outputs + o;
      job.coefficients[at] = sum[0] * scale;
      if (layer.scale) by_scale += sum[0] * __ldg(layer.coefficients + at);
    }
    if (writes && slot == layer.size && layer.base) job.base[edge] = sum[0];
  }
  if (!layer.scale) return;

  T* const parts = shared_memory<T>();  // (thread)
  parts[thread] = by_scale;
  __syncthreads();
  if (!writes || group > 0) return;
  for (int g = 1; g < min(groups, layer.size); ++g) by_scale += parts[g * width + thread];
  job.scale[edge] = by_scale;
}

template <class T>
void launch_finish(const Device& device, const Layer<T>& layer, const T* partials, int chunks,
                   const Address* results) {
  const auto next = [&](bool present) {
    return present ? reinterpret_cast<T*>(*results++) : nullptr;
  };
  FinishJob<T> job{layer, partials, next(true), next(layer.scale), next(layer.base), chunks,
                   1,     1,        1};
  job.lanes = ceil_power_of_two(up_to(chunks / 8, kWarp));
  // Wide tiles while there are blocks to spare; else the threads spread over the slots.
  const int64_t spread = layer.inputs * int64_t(layer.outputs) / (4 * device.multiprocessors);
  const int wanted = up_to(std::max<int64_t>(spread, kWarp / job.lanes / 4), layer.outputs);
  job.columns = ceil_power_of_two(up_to(wanted, kThreads / 2 / job.lanes));
  job.column_tiles = int(ceil_div(layer.outputs, job.columns));
  device.launch(finish_weights_kernel<T>, job, int64_t(layer.inputs) * job.column_tiles,
                kThreads * sizeof(T));
}

// With no chunks, the gradients are zero.
template <class T>
void finish_weights(const Device& device, const Layer<T>& layer, const T* partials, int chunks,
                    const Address* results, const Allocate& allocate) {
  // The scale's gradient keeps an edge in one block, which is slow for a fine grid in many chunks.
  // Those are first added up by the whole device, as the bases of one input with no coefficients.
  constexpr int64_t kMostPerEdge = 16 * kThreads;
  if (chunks > 2 && chunks * int64_t(layer.size) > kMostPerEdge) {
    Layer<T> flat = layer;
    flat.outputs = layer.inputs * (layer.size + 1) * layer.outputs;  // small, if it has chunks
    flat.inputs = 1;
    flat.size = 0;
    flat.scale = nullptr;
    flat.base = partials;
    const Address sums[] = {0, allocate(flat.outputs * sizeof(T))};
    launch_finish(device, flat, partials, chunks, sums);
    partials = reinterpret_cast<const T*>(sums[1]);
    chunks = 1;
  }
  launch_finish(device, layer, partials, chunks, results);
}

}  // namespace kan::gpu
