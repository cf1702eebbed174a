// y[channel][row, :] = sum over inputs of the features times the live weights.
//
// A block owns some rows and up to 32 packs of outputs, and steps through the inputs. In each step
// its threads first take a (row, input) each and write its features, then regroup as
// slices x groups x lanes: a slice takes some of the step's inputs, a group four lines, and a lane
// one pack. The lines are four rows if there is one channel, else four channels of one row, which
// then share each load of a weight.
#include "features.cuh"
#include "jobs.cuh"

namespace kan::gpu {
namespace {

constexpr int kLines = 4;

struct OutputTiling {
  Tile tile;
  int lanes, groups, slices, column_tiles;
};

template <class T, class Basis>
struct OutputJob {
  Work<T, Basis> work;
  OutputTiling tiling;
};

struct Line {
  int row, channel;
};

KAN_DEVICE Line line_of(int group, int line, int channels) {
  if (channels == 1) return {group * kLines + line, 0};
  const int per_row = (channels + kLines - 1) / kLines;
  return {group / per_row, group % per_row * kLines + line};
}

// Adds one input's edges to a thread's lines. Line l's features start at `features + cells[l]`.
template <class T, class Basis, bool OneRow, class Aligned>
KAN_DEVICE void gather(const Work<T, Basis>& work, const Columns<T>& columns, int input,
                       Strip<T> features, const int* firsts, const int (&cells)[kLines],
                       const int (&rows)[kLines], Pack<T> (&sums)[kLines],
                       std::bool_constant<OneRow>, Aligned aligned) {
  const Layer<T>& layer = work.layer;
  const int live = work.basis.live();
  const T* weights[kLines];
#pragma unroll
  for (int l = 0; l < kLines; ++l)
    weights[l] = layer.coefficient_row(input, firsts[rows[OneRow ? 0 : l]]);

  Pack<T> curves[kLines] = {};
#pragma unroll(Aligned::value ? 2 : 1)
  for (int j = 0; j < live; ++j) {
    Pack<T> weight;
#pragma unroll
    for (int l = 0; l < kLines; ++l) {
      if (l == 0 || !OneRow) {
        weight = columns.load(weights[l], aligned);
        weights[l] += layer.outputs;
      }
      curves[l].add_product(features.from(j).start[cells[l]], weight);
    }
  }
  if (layer.scale) {
    const Pack<T> scale = columns.load(layer.scale + layer.edge_row(input), aligned);
#pragma unroll
    for (int l = 0; l < kLines; ++l) curves[l] *= scale;
  }
#pragma unroll
  for (int l = 0; l < kLines; ++l) sums[l] += curves[l];
  if (layer.base) {
    const Pack<T> base = columns.load(layer.base + layer.edge_row(input), aligned);
#pragma unroll
    for (int l = 0; l < kLines; ++l) sums[l].add_product(features.from(live).start[cells[l]], base);
  }
}

template <class T, class Basis>
__global__ void __launch_bounds__(kThreads, Basis::kMinBlocks)
    outputs_kernel(const __grid_constant__ OutputJob<T, Basis> job, int64_t first_block) {
  const Work<T, Basis>& work = job.work;
  const Layer<T>& layer = work.layer;
  const OutputTiling& tiling = job.tiling;
  const Tile tile = tiling.tile;
  const int thread = threadIdx.x, channels = work.terms.channels, pairs = tile.pairs();
  Pack<T>* const parts = shared_memory<Pack<T>>();                      // (line, thread)
  T* const features = reinterpret_cast<T*>(parts + kLines * kThreads);  // (strip, pair)
  int* const firsts = reinterpret_cast<int*>(features + work.strip_size() * pairs);  // (pair)

  const int64_t block = first_block + blockIdx.x;
  const int64_t first_row = block / tiling.column_tiles * tile.rows;
  const int row_count = extent(first_row, tile.rows, layer.rows);
  const int team = tiling.lanes * tiling.groups;
  const int slice = thread / team, group = thread % team / tiling.lanes;
  const Columns<T> columns(int(block % tiling.column_tiles), thread % tiling.lanes, tiling.lanes,
                           layer.outputs, layer.aligned);
  const bool gathers = slice < tiling.slices && columns.count > 0;

  int cells[kLines], rows[kLines];  // a line past the last repeats it, and is not written
#pragma unroll
  for (int l = 0; l < kLines; ++l) {
    const Line line = line_of(group, l, channels);
    rows[l] = min(line.row, row_count - 1);
    cells[l] = min(line.channel, channels - 1) * work.slots() * pairs + rows[l];
    parts[l * kThreads + thread] = {};
  }

  const int own_row = thread % tile.rows, own_input = thread / tile.rows;
  for (int first_input = 0; first_input < layer.inputs; first_input += tile.inputs) {
    const int input_count = extent(first_input, tile.inputs, layer.inputs);
    if (own_row < row_count && own_input < input_count) {
      firsts[thread] = work.write_features(first_row + own_row, first_input + own_input,
                                           {features + thread, pairs});
    }
    __syncthreads();
    if (gathers) {
      Pack<T> sums[kLines] = {};
      with_constant(channels > 1, [&](auto one_row) {
        with_constant(layer.aligned, [&](auto aligned) {
#pragma unroll 1
          for (int i = slice; i < input_count; i += tiling.slices) {
            gather(work, columns, first_input + i, {features + i * tile.rows, pairs},
                   firsts + i * tile.rows, cells, rows, sums, one_row, aligned);
          }
        });
      });
      // Between steps the sums wait in shared memory, which leaves the registers to the basis.
#pragma unroll
      for (int l = 0; l < kLines; ++l) parts[l * kThreads + thread] += sums[l];
    }
    __syncthreads();
  }

  // The slices share out the lines to add up.
  if (!gathers) return;
  for (int l = slice; l < kLines; l += tiling.slices) {
    const Line line = line_of(group, l, channels);
    if (line.row >= row_count || line.channel >= channels) break;
    Pack<T> total{};
    for (int s = 0; s < tiling.slices; ++s) total += parts[l * kThreads + s * team + thread % team];
    const int64_t start = (first_row + line.row) * layer.outputs;
    columns.each(total, [&](int o, T value) { work.terms.write(line.channel, start + o, value); });
  }
}

// As many rows as the lanes leave room for, since rows share the weights in cache; then fewer rows,
// and at last fewer lanes, until each multiprocessor has a block.
template <class T>
OutputTiling choose_tiling(const Device& device, const Layer<T>& layer, int channels,
                           int capacity) {
  const int groups_per_row = int(ceil_div(channels, kLines));
  const int row_unit = channels == 1 ? kLines : 1;
  const auto column_tiles = [&](int lanes) { return int(ceil_div(layer.packs(), lanes)); };

  int lanes = up_to(layer.packs(), kWarp);
  while (lanes > 4 && ceil_div(layer.rows, row_unit) * column_tiles(lanes) < device.multiprocessors)
    lanes = (lanes + 1) / 2;
  const Tile widest = independent_tile(layer.rows, layer.inputs, capacity, 1);
  const int64_t spread = ceil_div(layer.rows * column_tiles(lanes), device.multiprocessors);
  const int units = up_to(std::min<int64_t>(ceil_div(spread, row_unit), widest.rows / row_unit),
                          kThreads / (lanes * groups_per_row));
  const int rows =
      up_to(spread < row_unit ? spread : units * row_unit, std::min<int64_t>(layer.rows, capacity));
  const int inputs = up_to(layer.inputs, capacity / rows);
  const int groups = units * groups_per_row;
  return {{rows, inputs},
          lanes,
          groups,
          up_to(inputs, kThreads / (lanes * groups)),
          column_tiles(lanes)};
}

template <class T, class Basis>
void launch_outputs(const Device& device, const Work<T, Basis>& work) {
  constexpr size_t kPartBytes = sizeof(Pack<T>) * kLines * kThreads;
  const size_t per_pair = work.strip_size() * sizeof(T) + sizeof(int);
  const OutputTiling tiling =
      choose_tiling(device, work.layer, work.terms.channels,
                    pair_capacity(device.shared_limit - kPartBytes, per_pair));
  device.launch(outputs_kernel<T, Basis>, {work, tiling},
                ceil_div(work.layer.rows, tiling.tile.rows) * tiling.column_tiles,
                kPartBytes + per_pair * tiling.tile.pairs());
}

}  // namespace

void sum_outputs(const Device& device, const Plan& plan, const Call& call, const Address* results) {
  with_layer(plan, call, [&](const auto& layer) {
    each_pass(layer, plan, plan.outputs, call, results,
              [&](const auto& work) { launch_outputs(device, work); });
  });
}

}  // namespace kan::gpu
