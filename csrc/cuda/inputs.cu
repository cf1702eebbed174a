// result[row, input] = sum of terms, each an edge's derivative times a cotangent, over the outputs.
//
// A block owns a tile of (row, input) pairs. A thread per pair finds its span. Teams of lanes then
// pull each cotangent back through the pair's live weights, which needs no basis value. Last, a
// thread per pair weighs those pulls with the basis, so all terms share the costly middle step.
#include "features.cuh"
#include "jobs.cuh"

namespace kan::gpu {
namespace {

template <class T, class Basis>
struct InputJob {
  Work<T, Basis> work;
  Tile tile;
  int lanes;  // in a team; a power of two
};

// One lane's share of the sums over outputs of cotangent times weight: `count` coefficients from
// row `first` on, then the base.
template <int Batch, class T, class Aligned>
KAN_DEVICE void pull(const Layer<T>& layer, const T* cotangent, int input, int first, int count,
                     int lane, int lanes, T (&sums)[Batch + 1], Aligned aligned) {
  const T* const weights = layer.coefficient_row(input, first);
#pragma unroll 1
  for (int tile = 0;; ++tile) {
    const Columns<T> columns(tile, lane, lanes, layer.outputs, Aligned::value);
    if (columns.count == 0) return;
    Pack<T> pulled = columns.load(cotangent, aligned);
    if (layer.base) {
      const Pack<T> base = columns.load(layer.base + layer.edge_row(input), aligned);
      sums[Batch] = pulled.plus_dot(sums[Batch], base);
    }
    if (layer.scale) pulled *= columns.load(layer.scale + layer.edge_row(input), aligned);
#pragma unroll
    for (int j = 0; j < Batch; ++j) {
      if (j < count)
        sums[j] =
            pulled.plus_dot(sums[j], columns.load(weights + int64_t(j) * layer.outputs, aligned));
    }
  }
}

template <class T, class Basis>
__global__ void __launch_bounds__(kThreads, Basis::kMinBlocks)
    inputs_kernel(const __grid_constant__ InputJob<T, Basis> job, int64_t first_block) {
  constexpr int kBatch = Basis::kBatch;
  const Work<T, Basis>& work = job.work;
  const Layer<T>& layer = work.layer;
  const Terms<T>& terms = work.terms;
  const Placement place(layer, job.tile, first_block + blockIdx.x);
  const int thread = threadIdx.x, pairs = place.rows * place.inputs, live = work.basis.live();
  T* const pulls = shared_memory<T>();                  // (strip, pair)
  T* const totals = pulls + work.strip_size() * pairs;  // (result, pair)
  int* const firsts = reinterpret_cast<int*>(totals + terms.result_count * pairs);  // (pair)

  const int own_input = place.first_input + thread / place.rows;
  const int64_t own_at = (place.first_row + thread % place.rows) * layer.inputs + own_input;
  T x = 0;
  int span = 0;
  if (thread < pairs) {
    x = __ldg(layer.x + own_at);
    span = work.basis.locate(layer.grid, own_input, x);
    firsts[thread] = work.basis.first(span);
  }
  __syncthreads();

  // Each loop's count is the same throughout the block, as the shuffles need.
  const int lane = thread % job.lanes, teams = kThreads / job.lanes;
#pragma unroll 1
  for (int start = 0; start < pairs * terms.channels; start += teams) {
    const int item = start + thread / job.lanes;
    const int pair = item / terms.channels, channel = item % terms.channels;
#pragma unroll 1
    for (int done = 0; done < live; done += kBatch) {
      T sums[kBatch + 1] = {};
      if (pair < pairs) {
        const T* cotangent =
            terms.cotangents[channel] + (place.first_row + pair % place.rows) * layer.outputs;
        with_constant(layer.aligned, [&](auto aligned) {
          pull<kBatch>(layer, cotangent, place.first_input + pair / place.rows, firsts[pair] + done,
                       live - done, lane, job.lanes, sums, aligned);
        });
      }
      sum_over_lanes(sums, job.lanes);
      if (pair < pairs && lane == 0) {
        const Strip<T> strip = Strip<T>{pulls + pair, pairs}.from(channel * work.slots());
#pragma unroll
        for (int j = 0; j < kBatch; ++j)
          if (done + j < live) strip[done + j] = sums[j];
        strip[live] = sums[kBatch];
      }
    }
  }
  __syncthreads();

  if (thread < pairs) {
    const Strip<T> strip{pulls + thread, pairs}, total{totals + thread, pairs};
    for (int r = 0; r < terms.result_count; ++r) total[r] = 0;
    work.each_run(own_input, x, span, strip, [&](const auto& window, T activation, int t, int end) {
      const Strip<T> pulled = strip.from(terms.entries[t].channel * work.slots());
      T edge = activation * pulled[live];
      window.each([&](int slot, T value) { edge += value * pulled[slot]; });
#pragma unroll 1
      for (; t < end; ++t) total[terms.entries[t].result] += terms.amplitude(t, own_at) * edge;
    });
  }
  __syncthreads();

  if (thread < pairs) {  // now with inputs fastest, so that the stores coalesce
    const int row = thread / place.inputs, input = thread % place.inputs;
    const int64_t at = (place.first_row + row) * layer.inputs + place.first_input + input;
    for (int r = 0; r < terms.result_count; ++r)
      terms.write(r, at, totals[r * pairs + input * place.rows + row]);
  }
}

template <class T, class Basis>
void launch_inputs(const Device& device, const Work<T, Basis>& work) {
  const Layer<T>& layer = work.layer;
  const size_t per_pair = (work.strip_size() + work.terms.result_count) * sizeof(T) + sizeof(int);
  const Tile tile =
      independent_tile(layer.rows, layer.inputs, pair_capacity(device.shared_limit, per_pair),
                       2 * device.multiprocessors);
  // Eight lanes read a whole cache line. More cost shuffles, and pay only if they would be idle.
  int lanes = ceil_power_of_two(up_to(layer.packs() / 2, 8));
  while (lanes < std::min(kWarp, layer.packs()) &&
         2 * lanes * tile.pairs() * work.terms.channels <= kThreads)
    lanes *= 2;
  device.launch(inputs_kernel<T, Basis>, {work, tile, lanes}, Placement::block_count(layer, tile),
                per_pair * tile.pairs());
}

}  // namespace

void sum_inputs(const Device& device, const Plan& plan, const Call& call, const Address* results) {
  with_layer(plan, call, [&](const auto& layer) {
    each_pass(layer, plan, plan.inputs, call, results,
              [&](const auto& work) { launch_inputs(device, work); });
  });
}

}  // namespace kan::gpu
