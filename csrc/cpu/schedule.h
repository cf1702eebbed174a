// Cuts a job into tasks for the threads.
//
// No sum's order depends on the number of threads, so results repeat bit for bit at any count.
#pragma once

#include "few_rows.h"
#include "narrow.h"
#include "point_gradients.h"
#include "wide.h"

namespace kan {
namespace {

constexpr int kTasksPerThread = 8;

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
  return work < tune(5, 4000) ? 1 : job.threads;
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
  const int64_t fitting = (tune(6, 256) << 10) / (round_up(most_rows, L) * feature_bytes);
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

// The weight gradient before any scale. Each chunk of rows has its own sums; the first chunk's are
// the result arrays.
template <class T>
class WeightSums {
 public:
  WeightSums(const Job<T>& job, int64_t chunks)
      : job_(job),
        chunks_(chunks),
        curve_(job.size * job.outputs),
        stride_(round_up(job.inputs * (curve_ + job.outputs), 64)),
        spare_(chunks > 1 ? new T[(chunks - 1) * stride_] : nullptr) {}

  Weights<T> of_chunk(int64_t chunk) const {
    if (chunk == 0) return {job_.gradients.coefficients, nullptr, job_.gradients.base};
    T* start = spare_.get() + (chunk - 1) * stride_;
    return {start, nullptr, job_.gradients.base ? start + job_.inputs * curve_ : nullptr};
  }

  void clear(int64_t chunk, Range inputs) const {
    const Weights<T> sums = job_.at(of_chunk(chunk), inputs.begin, 0);
    fill_zero(sums.coefficients, inputs.count() * curve_);
    if (sums.base) fill_zero(sums.base, inputs.count() * job_.outputs);
  }

  // Adds up the chunks, then applies the product rule to scale * coefficients.
  void finish(Range inputs) const {
    for (int64_t input = inputs.begin; input < inputs.end; ++input) {
      const Weights<T> total = job_.at(job_.gradients, input, 0);
      for (int64_t chunk = 1; chunk < chunks_; ++chunk) {
        const Weights<T> part = job_.at(of_chunk(chunk), input, 0);
        add(part.coefficients, total.coefficients, curve_);
        if (total.base) add(part.base, total.base, job_.outputs);
      }
      if (total.scale) split_by_scale(job_.at(job_.weights, input, 0), total);
    }
  }

 private:
  static constexpr int L = kLanes<T>;

  static void add(const T* from, T* to, int64_t count) {
    for (int64_t n = 0; n < count; n += L) {
      const int lanes = at_most(count - n, L);
      store(to + n, load(to + n, lanes) + load(from + n, lanes), lanes);
    }
  }

  // Reads come before writes, since a partial write stalls the reads that overlap it.
  void split_by_scale(const Weights<const T>& weights, const Weights<T>& total) const {
    const int64_t outputs = job_.outputs;
    for (int m = 0; m < job_.size; ++m) {
      const T* coefficients = weights.coefficients + m * outputs;
      T* sums = total.coefficients + m * outputs;
      int64_t o = 0;
      for (; o + L <= outputs; o += L) {
        const Vec<T> sum = load(sums + o);
        store(total.scale + o, (m ? load(total.scale + o) : Vec<T>{}) + sum * load(coefficients + o));
        store(sums + o, sum * load(weights.scale + o));
      }
      for (; o < outputs; ++o) {
        total.scale[o] = (m ? total.scale[o] : 0) + sums[o] * coefficients[o];
        sums[o] *= weights.scale[o];
      }
    }
  }

  const Job<T>& job_;
  int64_t chunks_, curve_, stride_;
  std::unique_ptr<T[]> spare_;
};

// Tasks split the inputs, so each owns its sums. A layer with few inputs splits its rows as well,
// by its shape alone, as far as the extra sums stay cheap.
template <class T>
int64_t weight_chunks(const Job<T>& job) {
  const int64_t bytes = job.inputs * job.size * job.outputs * sizeof(T);
  const int64_t least_rows = std::max<int64_t>(256, 32 * job.size);
  int64_t chunks = 1;
  while (chunks * ceil_div(job.inputs, 16) < 32 && job.rows >= 2 * chunks * least_rows &&
         (chunks * bytes <= 256 << 10 || chunks * job.inputs < 32))
    chunks *= 2;
  return chunks;
}

template <class Tiles, class T>
void run_backward(const Job<T>& job, int threads) {
  constexpr int L = kLanes<T>;
  const bool weights = job.plan.wants_weights();
  const int best_rows = Tiles::best_rows(job);
  const int64_t chunks =
      weights ? weight_chunks(job) : std::min<int64_t>(ceil_div(job.rows, best_rows), threads * kTasksPerThread);
  // With few rows the time goes on the weights, so a block's sums should stay in cache.
  const int64_t input_bytes = job.size * job.outputs * sizeof(T);
  int64_t block = job.rows > 128 ? Tiles::kInputBlock : std::clamp<int64_t>((tune(7, 256) << 10) / input_bytes, 1, Tiles::kInputBlock);
  int64_t blocks = ceil_div(job.inputs, block);
  if (blocks * chunks < threads * kTasksPerThread && blocks * chunks % threads) {
    blocks = std::min(round_up(blocks, ceil_div(threads, chunks) * (chunks >= threads ? 1 : 1)), job.inputs);
    block = ceil_div(job.inputs, blocks);
    blocks = ceil_div(job.inputs, block);
  }
  const int64_t groups = std::min(blocks, ceil_div(threads * kTasksPerThread, chunks));
  const Range all_inputs{0, job.inputs};
  const WeightSums<T> sums(job, weights ? chunks : 1);

  parallel_for(groups * chunks, threads, [&](int64_t task) {
    const int64_t chunk = task / groups;
    const Range rows = share({0, job.rows}, chunk, chunks, L);
    const Range group = share(all_inputs, task % groups, groups, block);
    const int64_t tiles = ceil_div(rows.end - rows.begin, best_rows);
    Tiles worker(job, std::max(at_most(rows.end - rows.begin, best_rows), 1), at_most(block, job.inputs));
    for (int64_t first = group.begin; first < group.end; first += block) {
      const Range inputs = group.part(first, block);
      if (weights) sums.clear(chunk, inputs);
      for (int64_t tile = 0; tile < tiles; ++tile)
        worker.backward(share(rows, tile, tiles, L), inputs, sums.of_chunk(weights ? chunk : 0));
      if (weights && chunks == 1) sums.finish(inputs);
    }
  });
  if (!weights || chunks == 1) return;
  const int64_t parts = chunks * job.inputs * input_bytes > 128 << 10 ? at_most(threads, job.inputs) : 1;
  parallel_for(parts, threads, [&](int64_t part) { sums.finish(share(all_inputs, part, parts, 1)); });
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

template <class T>
void run_job(const Job<T>& job) {
  if (job.rows == 0 && (job.row_stride || !job.plan.wants_weights())) return;
  const int threads = threads_worth_using(job);
  if (job.row_stride) return run_point_gradients(job, threads);
  if (FewRows<T>::is_faster(job)) return run_forward<FewRows<T>>(job, threads);
  const bool narrow = NarrowTiles<T>::is_faster(job);
  if (job.plan.forward)
    return narrow ? run_forward<NarrowTiles<T>>(job, threads) : run_forward<WideTiles<T>>(job, threads);
  return narrow ? run_backward<NarrowTiles<T>>(job, threads) : run_backward<WideTiles<T>>(job, threads);
}

}  // namespace
}  // namespace kan
