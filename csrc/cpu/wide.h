// Tiles of a layer with enough outputs to fill the lanes; `runs.h` has the inner loops.
//
// Outputs go in blocks of a few vectors, and blocks in panels whose part of the tile fits the
// first-level cache. The features of a block of inputs are computed once and serve every panel.
#pragma once

#include "basis_planes.h"
#include "runs.h"
#include "wavelets.h"

namespace kan {
namespace {

template <class T>
class WideTiles {
 public:
  static constexpr int L = kLanes<T>;
  static constexpr int kBlock = kBlockVectors * L;
  static constexpr int kInputBlock = 16;

  // As many rows as the first-level cache holds; more on a fine grid, to keep the runs long.
  static int best_rows(const Job<T>& job) {
    const int64_t row_bytes =
        job.channels() * at_most(round_up(job.outputs, L), kBlock) * sizeof(T);
    const int64_t for_cache = at_most(kPanelBytes / row_bytes, 256);
    // The backward pass only reads its tile, so it loses less when that spills to the second level.
    const int64_t for_runs =
        FeatureLayout<T>(job, 0).spans * (job.plan.forward ? 10 : 24) / job.channels();
    const int64_t rows = std::max(for_cache, std::min(for_runs, kMostTileBytes / row_bytes));
    return std::clamp<int>(rows / L * L, L, 2048);
  }

  WideTiles(const Job<T>& job, int most_rows, int most_inputs)
      : job_(job),
        layout_(job, job.plan.planes),
        channels_(job.channels()),
        vectors_(int(ceil_div(most_rows, L))),
        block_vectors_(int64_t(most_rows) * channels_ * kBlockVectors),
        panel_(kBlock * panel_blocks(job, block_vectors_ * sizeof(V))),
        held_(job.plan.forward
                  ? std::min(round_up(job.outputs, panel_), round_up(kMostHeld, panel_))
                  : panel_),
        kept_(job.outputs > panel_ ? most_inputs : 1),
        most_inputs_(most_inputs),
        points_(scratch_, job.points.size(), most_inputs, most_rows),
        dots_(scratch_, job.plan.dots.size(), most_inputs, most_rows),
        results_(scratch_, job.plan.inputs.size(), most_inputs, most_rows),
        features_(scratch_.take<V>(int64_t(kept_) * vectors_ * layout_.stride)),
        tile_(scratch_.take<V>(block_vectors_ * (held_ / kBlock))),
        partial_dots_(scratch_.take<V>(int64_t(vectors_) * L * job.plan.dots.size())),
        spans_(scratch_.take<Index<T>>(vectors_)),
        runs_(scratch_.take<Runs>(kept_)),
        row_offsets_(scratch_.take<unsigned>(most_rows)),
        pairings_(scratch_.take<Pairing>(job.plan.channels.size() + job.plan.dots.size() + 1)),
        sorter_(scratch_, layout_.spans, most_rows) {
    const int most_runs = at_most(most_rows, layout_.spans) + 1;
    auto* lists = scratch_.take<Runs::Run>(int64_t(kept_) * most_runs);
    const int64_t room = most_rows + Runs::kSpareRows;
    auto* order = scratch_.take<uint16_t>(kept_ * room);
    for (int n = 0; n < kept_; ++n) runs_[n] = {lists + n * most_runs, 0, order + n * room};
    for (int row = 0; row < most_rows; ++row)
      row_offsets_[row] = row / L * L * layout_.stride + row % L;
    Pairing* pair = pairings_;
    const size_t plane_stride = layout_.slots * L;
    for (const Plan::Channel& channel : job.plan.channels)
      *pair++ = {channel.plane * plane_stride, size_t(channel.number)};
    for (const Plan::Dot& dot : job.plan.dots)
      *pair++ = {job.plan.plane_of_order[dot.order] * plane_stride, size_t(dot.channel)};
    *pair = {~size_t{}, 0};
  }

  // The tile holds several panels, so that they are summed in place and written once.
  void forward(Range rows, Range outputs) {
    const Range all{0, job_.inputs};
    for (int64_t begin = outputs.begin; begin < outputs.end; begin += held_) {
      const Range held = outputs.part(begin, held_);
      for (int64_t first = 0; first < job_.inputs; first += most_inputs_) {
        const Range inputs = all.part(first, most_inputs_);
        points_.read(job_.points, job_.inputs, rows, inputs, true);
        for (int64_t start = held.begin; start < held.end; start += panel_) {
          const Range panel = held.part(start, panel_);
          V* tile = tile_ + (start - begin) / kBlock * block_vectors_;
          if (first == 0) fill_zero(tile, block_vectors_ * ceil_div(panel.count(), kBlock));
          contract_panel(tile, rows, inputs, panel, start == begin, {});
          if (inputs.end == all.end) copy_panel<false>(tile, job_.results, rows, panel);
        }
      }
    }
  }

  // Writes these rows and inputs of the results, and adds the unscaled weight gradient to `sums`.
  void backward(Range rows, Range inputs, const Weights<T>& sums) {
    const Range outputs{0, job_.outputs};
    points_.read(job_.points, job_.inputs, rows, inputs, true);
    dots_.clear();
    for (int64_t start = 0; start < job_.outputs; start += panel_) {
      const Range panel = outputs.part(start, panel_);
      copy_panel<true>(tile_, job_.cotangents, rows, panel);
      contract_panel(tile_, rows, inputs, panel, start == 0, sums);
    }
    for (int input = 0; input < inputs.count(); ++input)
      combine_dots(job_.plan, points_, input, dots_, input, results_,
                   int(ceil_div(rows.count(), L)));
    results_.write(job_.results, job_.inputs, rows, inputs);
  }

 private:
  using V = Vec<T>;
  static constexpr int64_t kPanelBytes = 32 << 10, kMostTileBytes = 512 << 10;
  static constexpr int64_t kMostHeld = 32 * kBlock;

  // Each panel ends with the sum of its dots across lanes, which small blocks have to share.
  static int64_t panel_blocks(const Job<T>& job, int64_t block_bytes) {
    const int spill = !job.plan.dots.empty() && kBlockVectors == 2 ? 2 : 1;
    return std::max<int64_t>(1, spill * kPanelBytes / block_bytes);
  }

  template <bool In, class Pointer>
  void copy_panel(V* block, const std::vector<Pointer>& arrays, Range rows, Range panel) {
    for (int64_t start = panel.begin; start < panel.end; start += kBlock, block += block_vectors_) {
      const int width = panel.part(start, kBlock).count(), vectors = int(ceil_div(width, L));
      const int last = vectors - 1, last_lanes = width - last * L;
      for (int c = 0; c < channels_; ++c) {
        Pointer outside = arrays[c] + rows.begin * job_.outputs + start;
        V* inside = block + c * vectors;
        const int64_t stride = job_.outputs, inner_stride = channels_ * vectors;
        for (int row = rows.count(); row > 0; --row, outside += stride, inside += inner_stride) {
          KAN_UNROLL
          for (int n = 0; n < kBlockVectors - 1; ++n) {
            if (n >= last) break;
            if constexpr (In) inside[n] = load<T>(outside + n * L);
            else store(outside + n * L, inside[n]);
          }
          if constexpr (In) inside[last] = load<T>(outside + last * L, last_lanes);
          else store(outside + last * L, inside[last], last_lanes);
        }
      }
    }
  }

  void contract_panel(V* tile, Range rows, Range inputs, Range panel, bool first,
                      const Weights<T>& sums) {
    const Pairing* dots = pairings_ + job_.plan.channels.size();
    RunTask<T> task{pairings_, dots, dots, dots + job_.plan.dots.size()};
    task.row_offsets = row_offsets_;
    task.size = job_.size;
    task.outputs = job_.outputs;
    task.channels = channels_;
    task.partial_dots = partial_dots_;
    const int rows_each = int(ceil_div(rows.count(), inputs.count()));
    for (int input = 0; input < inputs.count(); ++input) {
      const int kept = kept_ > 1 ? input : 0;
      V* features = features_ + int64_t(kept) * vectors_ * layout_.stride;
      if (first) prepare(rows.count(), inputs.begin + input, input, features, runs_[kept]);
      task.runs = runs_[kept];
      task.fresh_dots = true;
      task.tile = tile;
      for (int64_t start = panel.begin; start < panel.end; start += kBlock) {
        const int width = panel.part(start, kBlock).count();
        const auto from = job_.at(job_.weights, inputs.begin + input, start);
        const auto to = job_.at(sums, inputs.begin + input, start);
        if (rows.count() >= job_.size && inputs.begin + input + 1 < job_.inputs)
          prefetch(job_.at(job_.weights, inputs.begin + input + 1, start), width);
        prefetch_tile(rows.part(rows.begin + input * rows_each, rows_each), start + panel_);
        contract_block(task, reinterpret_cast<const T*>(features), width, from, to);
        if (job_.is(Kind::kWavelet)) contract_wavelets(task, rows.count(), input, width, from, to);
        task.tile += block_vectors_;
      }
      for (int d = 0, count = int(job_.plan.dots.size()); d < count; ++d)
        add_lane_sums(partial_dots_ + d, count, rows.count(),
                      reinterpret_cast<T*>(dots_.column(d, input)));
    }
  }

  void prepare(int rows, int64_t input, int column, V* features, Runs& runs) {
    const FeatureTask<T> task{job_,
                              layout_,
                              job_.grid + input * job_.grid_columns(),
                              points_.column(0, column),
                              int(ceil_div(rows, L)),
                              features,
                              spans_};
    compute_features(task);
    mix_channels(task, points_, column);
    sorter_.sort(spans_, rows, runs);
  }

  // A block's weights lie in short pieces far apart, which the processor does not foresee.
  // Inlined, because GCC drops a call to a function that only prefetches.
  KAN_INLINE void prefetch(const Weights<const T>& next, int width) const {
    if (job_.outputs <= panel_ || job_.size > 32) return;
    for (int n = 0; n < width; n += 64 / sizeof(T)) {
      for (int m = 0; m < job_.size; ++m)
        __builtin_prefetch(next.coefficients + m * job_.outputs + n, 0, 2);
      if (next.scale) __builtin_prefetch(next.scale + n, 0, 2);
      if (next.base) __builtin_prefetch(next.base + n, 0, 2);
    }
  }

  // Each input of a block fetches its share of the rows of the next panel's block at `output`.
  KAN_INLINE void prefetch_tile(Range rows, int64_t output) const {
    if (job_.plan.forward || output >= job_.outputs) return;
    for (int c = 0; c < channels_; ++c) {
      const T* block = job_.cotangents[c] + output;
      for (int64_t row = rows.begin; row < rows.end; ++row)
        for (int n = 0; n < kBlock; n += 64 / sizeof(T))
          __builtin_prefetch(block + row * job_.outputs + n, 0, 2);
    }
  }

  // More slots than the registers hold go in several passes of about equal size.
  void contract_block(RunTask<T>& task, const T* features, int width, const Weights<const T>& from,
                      const Weights<T>& to) {
    const Plan& plan = job_.plan;
    const int vectors = int(ceil_div(width, L)), most = most_slots(vectors);
    task.last_lanes = width - (vectors - 1) * L;
    task.from = from;
    task.sums = to;
    for (int slot = 0, slots; slot < layout_.slots; slot += slots) {
      const int left = layout_.slots - slot;
      slots = even_piece(left, most);
      task.features = features + slot * L;
      task.first_function = slot - layout_.shift;
      task.from.base = slots == left ? from.base : nullptr;
      task.sums.base = slots == left ? to.base : nullptr;
      const RunKernels<T>& kernels = run_kernels<T>(slots, vectors);
      const bool one_channel = channels_ == 1, one_dot = one_channel && plan.dots.size() == 1;
      if (plan.forward) kernels.forward[one_channel](task);
      if (plan.wants_weights()) kernels.weights[one_channel](task);
      if (!plan.dots.empty()) {
        const bool differenced = plan.dots[0].order > 0 && layout_.shift && slots == layout_.slots;
        (differenced ? kernels.differenced_dots : kernels.dots)[one_dot](task);
      }
      task.fresh_dots = false;
    }
  }

  struct WaveletPoints {
    const Columns<T>& points;
    int input;
    const T* xs;
    V *tile, *partial_dots;
    int channels, vectors, dots;

    V x(int row) const { return splat(xs[row]); }
    V monomial(const Term& term, int row) const {
      return splat<T>(kan::monomial(term, points, input, row / L)[row % L]);
    }
    V& channel(int number, int row) const { return tile[(row * channels + number) * vectors]; }
    V& dot(int number, int row) const { return partial_dots[row * dots + number]; }
  };

  void contract_wavelets(RunTask<T>& task, int rows, int input, int width,
                         const Weights<const T>& from, const Weights<T>& to) {
    const int vectors = int(ceil_div(width, L)), dots = int(job_.plan.dots.size());
    if (std::exchange(task.fresh_dots, false)) fill_zero(partial_dots_, int64_t(rows) * dots);
    const T* xs = reinterpret_cast<const T*>(points_.column(0, input));
    for (int n = 0; n < vectors; ++n) {
      const int lanes = at_most(width - n * L, L);
      V weights[3], gradient[3];
      for (int m = 0; m < 3; ++m)
        weights[m] = load(from.coefficients + m * job_.outputs + n * L, lanes);
      const WaveletPoints points{points_,       input,     xs,      task.tile + n,
                                 partial_dots_, channels_, vectors, dots};
      run_wavelets<T>(job_.plan, weights, rows, points, gradient);
      for (int m = 0; m < 3 && to.coefficients; ++m) {
        T* sum = to.coefficients + m * job_.outputs + n * L;
        store(sum, load(sum, lanes) + gradient[m], lanes);
      }
    }
  }

  const Job<T>& job_;
  Scratch scratch_;
  const FeatureLayout<T> layout_;
  const int channels_, vectors_;
  const int64_t block_vectors_;  // in one block of the tile
  const int64_t panel_;          // outputs
  const int64_t held_;           // outputs in the tile
  const int kept_;               // inputs whose features are held at once
  const int most_inputs_;
  const Columns<T> points_, dots_, results_;
  V *features_, *tile_, *partial_dots_;
  Index<T>* spans_;
  Runs* runs_;
  unsigned* row_offsets_;
  Pairing* pairings_;  // the channels, then the dots
  const RunSorter<T> sorter_;
};

}  // namespace
}  // namespace kan
