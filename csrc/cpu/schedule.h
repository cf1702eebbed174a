// Cuts a job into tasks for the threads.
//
// Each kind of tile offers `best_rows`, `kBlock` (the outputs that it takes together), `forward`
// and, but for `FewRows`, `kInputBlock` and `backward`.
//
// No sum's order depends on the number of threads, so results repeat bit for bit at any count.
#pragma once

#include "dense.h"
#include "few_rows.h"
#include "narrow.h"
#include "point_gradients.h"
#include "weight_sums.h"
#include "wide.h"

namespace kan {
namespace {

constexpr int kTasksPerThread = 8;

template <class T>
int64_t input_bytes(const Job<T>& job) {
  return job.size * job.outputs * sizeof(T);
}

// Part `index` of `parts` nearly equal ones, each starting on a multiple of `unit`.
inline Range share(Range whole, int64_t index, int64_t parts, int64_t unit) {
  const int64_t units = ceil_div(whole.end - whole.begin, unit);
  return {whole.begin + units * index / parts * unit,
          std::min(whole.end, whole.begin + units * (index + 1) / parts * unit)};
}

// Waking the other threads takes a few microseconds, which a small job does not earn back.
template <class T>
int threads_worth_using(const Job<T>& job) {
  const double per_point = double(job.plan.planes) * (2 * kLanes<T> + job.outputs);
  const double work = double(job.rows + 4) * job.inputs * per_point / kLanes<T>;
  return work < 5000 ? 1 : job.threads;
}

template <class Tiles, class T>
void run_forward(const Job<T>& job, int threads) {
  constexpr int L = kLanes<T>;
  const Range rows{0, job.rows}, outputs{0, job.outputs};
  int64_t tiles = ceil_div(job.rows, Tiles::best_rows(job)), strips = 1;
  // Too few tiles to go round: split the outputs if there are many, or else cut smaller tiles.
  if (Tiles::kBlock > 1 && tiles < threads)
    strips = std::clamp<int64_t>(job.outputs / (2 * Tiles::kBlock), 1, ceil_div(threads, tiles));
  tiles = std::min(round_up(tiles, ceil_div(threads, strips)), ceil_div(job.rows, L));
  const int most_rows = at_most(ceil_div(ceil_div(job.rows, L), tiles) * L, job.rows);
  const int feature_bytes = (FeatureLayout<T>(job, job.plan.planes).stride + 1) * sizeof(T);
  const int64_t fitting = kSecondLevelBytes / (round_up(most_rows, L) * feature_bytes);
  const int most_inputs = at_most(std::clamp<int64_t>(fitting / L * L, L, 64), job.inputs);

  const int64_t groups = threads == 1 ? 1 : std::min<int64_t>(tiles, threads * kTasksPerThread);
  parallel_for(groups * strips, threads, [&](int64_t task) {
    Tiles worker(job, most_rows, most_inputs);
    const Range strip = share(outputs, task % strips, strips, Tiles::kBlock);
    const Range group = share({0, tiles}, task / strips, groups, 1);
    for (int64_t tile = group.begin; tile < group.end; ++tile)
      worker.forward(share(rows, tile, tiles, L), strip);
  });
}

// Tasks split the inputs, so each owns its sums. A layer with few inputs splits its rows as well,
// by its shape alone, as far as the extra sums stay cheap.
template <class T>
int64_t weight_chunks(const Job<T>& job) {
  const int64_t bytes = job.inputs * input_bytes(job);
  const int64_t least_rows = std::max<int64_t>(256, 32 * job.size);
  int64_t chunks = 1;
  while (chunks * ceil_div(job.inputs, 16) < 32 && job.rows >= 2 * chunks * least_rows &&
         (chunks * bytes <= kSecondLevelBytes || chunks * job.inputs < 32))
    chunks *= 2;
  return chunks;
}

// How many inputs a tile of the backward pass takes at once.
template <class Tiles, class T>
int64_t input_block(const Job<T>& job, int64_t chunks, int threads) {
  int64_t block = Tiles::kInputBlock;
  if (job.rows <= 128)  // the time goes on the weights, so a block's sums should stay in cache
    block = std::clamp<int64_t>(kSecondLevelBytes / input_bytes(job), 1, block);
  const int64_t blocks = ceil_div(job.inputs, block);
  if (blocks * chunks >= threads * kTasksPerThread) return block;
  return ceil_div(job.inputs, round_up(blocks, ceil_div(threads, chunks)));  // equal shares
}

template <class Tiles, class T>
void run_backward(const Job<T>& job, int threads) {
  constexpr int L = kLanes<T>;
  const bool weights = job.plan.wants_weights();
  const int best_rows = Tiles::best_rows(job), most_tasks = threads * kTasksPerThread;
  const int64_t chunks =
      weights ? weight_chunks(job) : at_most(ceil_div(job.rows, best_rows), most_tasks);
  const int64_t block = input_block<Tiles>(job, chunks, threads);
  const int64_t groups = std::min(ceil_div(job.inputs, block), ceil_div(most_tasks, chunks));
  const Range all_inputs{0, job.inputs};
  const WeightSums<T> sums(job, weights ? chunks : 1);

  parallel_for(groups * chunks, threads, [&](int64_t task) {
    const int64_t chunk = task / groups;
    const Range rows = share({0, job.rows}, chunk, chunks, L);
    const Range group = share(all_inputs, task % groups, groups, block);
    const int64_t tiles = ceil_div(rows.end - rows.begin, best_rows);
    Tiles worker(job, std::max(at_most(rows.end - rows.begin, best_rows), 1),
                 at_most(block, job.inputs));
    for (int64_t first = group.begin; first < group.end; first += block) {
      const Range inputs = group.part(first, block);
      if (weights) sums.clear(chunk, inputs);
      for (int64_t tile = 0; tile < tiles; ++tile)
        worker.backward(share(rows, tile, tiles, L), inputs, sums.of_chunk(weights ? chunk : 0));
      if (weights && chunks == 1) sums.finish(inputs);
    }
  });
  if (!weights || chunks == 1) return;
  const bool large = chunks * job.inputs * input_bytes(job) > kSecondLevelBytes / 2;
  const int64_t parts = large ? at_most(threads, job.inputs) : 1;
  parallel_for(parts, threads,
               [&](int64_t part) { sums.finish(share(all_inputs, part, parts, 1)); });
}

template <class T>
void run_point_gradients(const Job<T>& job, int threads) {
  const int64_t tasks = at_most(ceil_div(job.rows, kLanes<T>), threads * kTasksPerThread);
  parallel_for(tasks, threads, [&](int64_t task) {
    PointGradients<T> worker(job);
    const Range rows = share({0, job.rows}, task, tasks, kLanes<T>);
    for (int64_t first = rows.begin; first < rows.end; first += kLanes<T>)
      worker.write(rows.part(first, kLanes<T>));
  });
}

template <class Tiles, class T>
void run_tiles(const Job<T>& job, int threads) {
  (job.plan.forward ? run_forward<Tiles, T> : run_backward<Tiles, T>)(job, threads);
}

template <class T>
void run_job(const Job<T>& job) {
  if (job.rows == 0 && (job.row_stride || !job.plan.wants_weights())) return;
  const int threads = threads_worth_using(job);
  if (job.row_stride) return run_point_gradients(job, threads);
  if (FewRows<T>::is_faster(job)) return run_forward<FewRows<T>>(job, threads);
  if (DenseTiles<T>::is_faster(job)) return run_tiles<DenseTiles<T>>(job, threads);
  if (NarrowTiles<T>::is_faster(job)) return run_tiles<NarrowTiles<T>>(job, threads);
  run_tiles<WideTiles<T>>(job, threads);
}

}  // namespace
}  // namespace kan
