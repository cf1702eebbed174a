// The weight gradient of each row apart: one row of a Jacobian.
//
// Nearly all its time goes to stores. A block writes the features of a tile of pairs; then each
// thread takes columns of the result, next to its neighbours', and goes down the tile's rows.
#include "features.cuh"

namespace kan::gpu {
namespace {

template <class T, class Basis>
struct PointJob {
  Work<T, Basis> work;
  Tile tile;
  int64_t row_stride;
};

// Calls visit(column, first row, row step). Threads that narrow rows leave over share out the rows.
template <class Visit>
KAN_DEVICE void each_column(int64_t width, Visit visit) {
  const int across = extent(0, kThreads, width), down = kThreads / across;
  const int thread = threadIdx.x;
  if (thread >= across * down) return;
#pragma unroll 1
  for (int64_t column = thread % across; column < width; column += across)
    visit(column, thread / across, down);
}

template <class T, class Basis>
__global__ void __launch_bounds__(kThreads, Basis::kMinBlocks)
    point_gradients_kernel(const __grid_constant__ PointJob<T, Basis> job, int64_t first_block) {
  const Work<T, Basis>& work = job.work;
  const Layer<T>& layer = work.layer;
  const Terms<T>& terms = work.terms;
  const Placement place(layer, job.tile, first_block + blockIdx.x);
  const int thread = threadIdx.x, pairs = place.rows * place.inputs, live = work.basis.live();
  T* const features = shared_memory<T>();  // (strip, pair)
  int* const firsts = reinterpret_cast<int*>(features + work.strip_size() * pairs);  // (pair)

  if (thread < pairs) {
    firsts[thread] =
        work.write_features(place.first_row + thread % place.rows,
                            place.first_input + thread / place.rows, {features + thread, pairs});
  }
  __syncthreads();

  const auto over_channels = [&](int row, int i, int slot, int o) {
    const Strip<T> strip{features + i * place.rows + row, pairs};
    const int64_t at = (place.first_row + row) * layer.outputs + o;
    T sum = 0;
#pragma unroll 1
    for (int c = 0; c < terms.channels; ++c)
      sum += strip[c * work.slots() + slot] * __ldg(terms.cotangents[c] + at);
    return sum;
  };
  const auto write = [&](int row, int64_t column, T value) {
    terms.write(0, (place.first_row + row) * job.row_stride + column, value);
  };

  const int64_t per_input = int64_t(layer.size) * layer.outputs;
  each_column(place.inputs * per_input, [&](int64_t column, int first_row, int row_step) {
    const int line = int(column / layer.outputs), o = int(column % layer.outputs);
    const int i = line / layer.size, m = line % layer.size;
    const T scale =
        layer.scale ? __ldg(layer.scale + layer.edge_row(place.first_input + i) + o) : 1;
    for (int row = first_row; row < place.rows; row += row_step) {
      const int slot = m - firsts[i * place.rows + row];
      write(row, place.first_input * per_input + column,
            slot >= 0 && slot < live ? scale * over_channels(row, i, slot, o) : T(0));
    }
  });

  const int64_t scale_start = layer.inputs * per_input + layer.edge_row(place.first_input);
  const int64_t base_start = scale_start + (layer.scale ? layer.edge_row(layer.inputs) : 0);
  each_column(layer.edge_row(place.inputs), [&](int64_t column, int first_row, int row_step) {
    const int i = int(column / layer.outputs), o = int(column % layer.outputs);
    for (int row = first_row; row < place.rows; row += row_step) {
      if (layer.scale) {
        const T* weight =
            layer.coefficient_row(place.first_input + i, firsts[i * place.rows + row]);
        T sum = 0;
#pragma unroll 1
        for (int slot = 0; slot < live; ++slot, weight += layer.outputs)
          sum += __ldg(weight + o) * over_channels(row, i, slot, o);
        write(row, scale_start + column, sum);
      }
      if (layer.base) write(row, base_start + column, over_channels(row, i, live, o));
    }
  });
}

template <class T, class Basis>
void launch_point_gradients(const Device& device, const Work<T, Basis>& work, int64_t row_stride) {
  const Layer<T>& layer = work.layer;
  const size_t per_pair = work.strip_size() * sizeof(T) + sizeof(int);
  const Tile tile =
      independent_tile(layer.rows, layer.inputs, pair_capacity(device.shared_limit, per_pair),
                       4 * device.multiprocessors);
  device.launch(point_gradients_kernel<T, Basis>, {work, tile, row_stride},
                Placement::block_count(layer, tile), per_pair * tile.pairs());
}

}  // namespace

void point_gradients(const Plan& plan, const Call& call, Address result, int64_t row_stride) {
  if (call.rows == 0) return;
  const Device device(call.queue);
  with_layer(plan, call, [&](const auto& layer) {
    each_pass(layer, plan, plan.weights, call, &result,
              [&](const auto& work) { launch_point_gradients(device, work, row_stride); });
  });
}

}  // namespace kan::gpu
