// The weight gradient: a scatter over the rows, in which every sum has one owner and a fixed order.
//
// A block owns one input, a tile of outputs and a chunk of rows. A window's `live` functions all
// differ modulo `live`, so worker q, who owns the functions equal to q modulo `live`, has exactly
// one product to add for each row, and never meets another worker. One more worker owns the base.
// Threads are slices x workers x lanes: a slice takes some rows and has its own table of sums, and
// a lane takes one pack. A second kernel adds up the chunks and applies the scale.
#include "features.cuh"
#include "finish_weights.cuh"
#include "jobs.cuh"

namespace kan::gpu {
namespace {

struct WeightTiling {
  int step;  // rows whose features are in shared memory at once
  int lanes, workers, slices, column_tiles;
  bool on_chip;  // whether the tables fit shared memory; if not, one slice adds to the partials
  int64_t chunk_rows, chunks, shared_bytes;
};

// Its one result is the partials: (chunks, inputs, size + 1, outputs), the base's in the last slot.
template <class T, class Basis>
struct WeightJob {
  Work<T, Basis> work;
  WeightTiling tiling;
};

struct alignas(8) Window {
  int first, residue;
};

// One worker's products for rows `row`, `row + slices`, ... below `row_count`. It sums in registers
// while the slot stays the same, and calls `flush` when it changes.
template <class T, class Basis, class Aligned, class Flush>
KAN_DEVICE void scatter(const Work<T, Basis>& work, const Columns<T>& columns, int worker,
                        Strip<T> features, const Window* windows, int64_t first_row, int row,
                        int slices, int row_count, Aligned aligned, Flush flush) {
  constexpr int kRowBatch = Aligned::value ? 4 : 2;  // rows whose loads are in flight together
  const int live = work.basis.live();
  Pack<T> sum{};
  int current = -1;
#pragma unroll 1
  for (; row < row_count; row += kRowBatch * slices) {
    int slots[kRowBatch], cells[kRowBatch], rows[kRowBatch];
#pragma unroll
    for (int b = 0; b < kRowBatch; ++b) {
      rows[b] = min(row + b * slices, row_count - 1);
      const Window window = windows[rows[b]];
      const int ahead = worker - window.residue;
      const int j = worker == live ? live : ahead + (ahead < 0 ? live : 0);
      slots[b] = worker == live ? work.layer.size : window.first + j;
      cells[b] = j * features.stride + rows[b];
    }
    Pack<T> products[kRowBatch] = {};
#pragma unroll 1
    for (int c = 0; c < work.terms.channels; ++c) {
      const T* const cotangent = work.terms.cotangents[c] + first_row * work.layer.outputs;
#pragma unroll
      for (int b = 0; b < kRowBatch; ++b) {
        products[b].add_product(
            features.from(c * work.slots()).start[cells[b]],
            columns.load(cotangent + int64_t(rows[b]) * work.layer.outputs, aligned));
      }
    }
#pragma unroll
    for (int b = 0; b < kRowBatch; ++b) {
      if (row + b * slices >= row_count) break;
      if (slots[b] != current) {
        if (current >= 0) flush(current, sum, aligned);
        current = slots[b];
        sum = {};
      }
      sum += products[b];
    }
  }
  if (current >= 0) flush(current, sum, aligned);
}

template <class T, class Basis>
__global__ void __launch_bounds__(kThreads, Basis::kMinBlocks)
    weights_kernel(const __grid_constant__ WeightJob<T, Basis> job, int64_t first_block) {
  const Work<T, Basis>& work = job.work;
  const Layer<T>& layer = work.layer;
  const WeightTiling& tiling = job.tiling;
  const int thread = threadIdx.x, lanes = tiling.lanes, slot_count = layer.size + 1;
  const int table_size = tiling.on_chip ? slot_count * lanes : 0;
  const int table_cells = tiling.slices * table_size;
  Pack<T>* const tables = shared_memory<Pack<T>>();                         // (slice, slot, lane)
  Window* const windows = reinterpret_cast<Window*>(tables + table_cells);  // (row)
  T* const features = reinterpret_cast<T*>(windows + tiling.step);          // (strip, row)

  // Inputs vary fastest, so that blocks which run together read the same x and cotangents.
  const int64_t block = first_block + blockIdx.x;
  const int input = int(block % layer.inputs);
  const int column_tile = int(block / layer.inputs % tiling.column_tiles);
  const int64_t chunk = block / layer.inputs / tiling.column_tiles;
  const int64_t partial_start = (chunk * layer.inputs + input) * slot_count * layer.outputs;
  T* const partials = work.terms.results[0] + partial_start;  // (slot, output)

  const int lane = thread % lanes, team = thread / lanes, teams = kThreads / lanes;
  const int worker = team % tiling.workers, slice = team / tiling.workers;
  // Additions to global memory are scalar, and coalesce only if the lanes' columns interleave.
  const bool packed = layer.aligned && tiling.on_chip;
  const Columns<T> columns(column_tile, lane, lanes, layer.outputs, packed);

  for (int cell = thread; cell < table_cells; cell += kThreads) tables[cell] = {};
  if (!tiling.on_chip && !work.terms.resumed && team < teams) {
    for (int slot = team; slot < slot_count; slot += teams)
      columns.each({}, [&](int o, T zero) { partials[int64_t(slot) * layer.outputs + o] = zero; });
  }

  Pack<T>* const own_table = tables + slice * table_size + lane;
  const auto flush = [&](int slot, const Pack<T>& sum, auto aligned) {
    if (aligned.value || tiling.on_chip) {
      own_table[slot * lanes] += sum;
      return;
    }
    // Atomic only because that does not wait for the old value. No other thread adds here.
    columns.each(sum, [&](int o, T value) {
      atomicAdd(partials + int64_t(slot) * layer.outputs + o, value);
    });
  };

  const bool scatters = slice < tiling.slices && columns.count > 0 &&
                        worker < work.basis.live() + (layer.base != nullptr);
  const int64_t chunk_end = (chunk + 1) * tiling.chunk_rows;
  const int64_t end = chunk_end < layer.rows ? chunk_end : layer.rows;
  for (int64_t first_row = chunk * tiling.chunk_rows; first_row < end; first_row += tiling.step) {
    const int row_count = extent(first_row, tiling.step, end);
    if (thread < row_count) {
      const int first =
          work.write_features(first_row + thread, input, {features + thread, tiling.step});
      windows[thread] = {first, first % work.basis.live()};
    }
    __syncthreads();
    if (scatters) {
      with_constant(packed, [&](auto aligned) {
        scatter(work, columns, worker, {features, tiling.step}, windows, first_row, slice,
                tiling.slices, row_count, aligned, flush);
      });
    }
    __syncthreads();
  }

  if (!tiling.on_chip || team >= teams) return;
  for (int slot = team; slot < slot_count; slot += teams) {
    Pack<T> total{};
    for (int s = 0; s < tiling.slices; ++s) total += tables[s * table_size + slot * lanes + lane];
    const int64_t start = partial_start + int64_t(slot) * layer.outputs;
    columns.each(total, [&](int o, T value) { work.terms.write(0, start + o, value); });
  }
}

template <class T>
int64_t partial_bytes(const Layer<T>& layer) {  // of one chunk
  return layer.inputs * (int64_t(layer.size) + 1) * layer.outputs * sizeof(T);
}

// One tiling serves all passes, since they add to the same partials.
template <class T>
WeightTiling choose_tiling(const Device& device, const Layer<T>& layer, int live,
                           size_t row_bytes) {
  constexpr int kLanesOnChip = 16, kBlocksPerMultiprocessor = 4;
  constexpr int64_t kSpareBytes = 32 << 20;  // for partials, beyond one copy of the gradient

  WeightTiling tiling;
  tiling.step = pair_capacity(device.shared_limit / 2, row_bytes);
  tiling.workers = live + (layer.base != nullptr);
  const int widest = up_to(layer.packs(), kThreads / tiling.workers);
  tiling.lanes = up_to(widest, kLanesOnChip);
  const int64_t slot_count = int64_t(layer.size) + 1;
  const int64_t room = device.shared_limit - tiling.step * row_bytes;
  const int64_t table_bytes = slot_count * tiling.lanes * sizeof(Pack<T>);
  const int64_t tables = room / table_bytes;
  tiling.on_chip = tables > 0;
  if (!tiling.on_chip) tiling.lanes = up_to(widest, kWarp);
  // More slices than this would take longer to add up than to fill.
  const int worthwhile = std::min(tiling.step / 4, kWarp);
  tiling.slices =
      up_to(std::min<int64_t>(tables, worthwhile), kThreads / (tiling.lanes * tiling.workers));
  tiling.column_tiles = int(ceil_div(layer.packs(), tiling.lanes));
  tiling.shared_bytes =
      tiling.step * row_bytes + (tiling.on_chip ? tiling.slices * table_bytes : 0);

  const int64_t to_fill = ceil_div(kBlocksPerMultiprocessor * device.multiprocessors,
                                   int64_t(layer.inputs) * tiling.column_tiles);
  const int chunks = up_to(to_fill, 1 + kSpareBytes / partial_bytes(layer));
  // A chunk's table is cleared and added up, which must not cost more than its rows do.
  const int64_t fewest_rows = std::max<int64_t>(2 * kWarp, slot_count / live);
  tiling.chunk_rows = std::max(ceil_div(layer.rows, chunks), fewest_rows);
  tiling.chunks = ceil_div(layer.rows, tiling.chunk_rows);
  return tiling;
}

template <class T, class Basis>
void launch_weights(const Device& device, const Work<T, Basis>& work, const WeightTiling& tiling) {
  device.launch(weights_kernel<T, Basis>, {work, tiling},
                tiling.chunks * tiling.column_tiles * work.layer.inputs, tiling.shared_bytes);
}

template <class T>
void launch_passes(const Device& device, const Plan& plan, const Call& call, const Layer<T>& layer,
                   const Address* results, const Allocate& allocate) {
  Address partials = 0;
  int live = 0, strip_size = 0;
  each_pass(layer, plan, plan.weights, call, &partials, [&](const auto& work) {
    live = std::max(live, work.basis.live());
    strip_size = std::max(strip_size, work.strip_size());
  });
  const WeightTiling tiling =
      choose_tiling(device, layer, live, strip_size * sizeof(T) + sizeof(Window));
  partials = allocate(tiling.chunks * partial_bytes(layer));
  each_pass(layer, plan, plan.weights, call, &partials,
            [&](const auto& work) { launch_weights(device, work, tiling); });
  finish_weights(device, layer, reinterpret_cast<const T*>(partials), int(tiling.chunks), results,
                 allocate);
}

}  // namespace

void sum_weights(const Device& device, const Plan& plan, const Call& call, const Address* results,
                 const Allocate& allocate) {
  with_layer(plan, call, [&](const auto& layer) {
    launch_passes(device, plan, call, layer, results, allocate);
  });
}

}  // namespace kan::gpu
