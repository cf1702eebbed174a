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
    const int64_t for_runs = FeatureLayout<T>(job, 0).spans * (job.plan.forward ? 10 : 24);
    const int64_t rows = std::max(for_cache, std::min(for_runs, kMostTileBytes / row_bytes));
    return std::clamp<int>(rows / L * L, L, 2048);
  }

  WideTiles(const Job<T>& job, int most_rows, int most_inputs)
      : job_(job),
        layout_(job, job.plan.planes),
        channels_(job.channels()),
        vectors_(int(ceil_div(most_rows, L))),
        block_vectors_(int64_t(most_rows) * channels_ * kBlockVectors),
        panel_(kBlock * std::max<int64_t>(1, kPanelBytes / (block_vectors_ * sizeof(V)))),
        kept_(job.outputs > panel_ ? most_inputs : 1),
        most_inputs_(most_inputs),
        points_(scratch_, job.points.size(), most_inputs, most_rows),
        dots_(scratch_, job.plan.dots.size(), most_inputs, most_rows),
        results_(scratch_, job.plan.inputs.size(), most_inputs, most_rows),
        features_(scratch_.take<V>(int64_t(kept_) * vectors_ * layout_.stride)),
        tile_(scratch_.take<V>(block_vectors_ * (panel_ / kBlock))),
        partial_dots_(scratch_.take<V>(int64_t(vectors_) * L * job.plan.dots.size())),
        spans_(scratch_.take<Index<T>>(vectors_)),
        runs_(scratch_.take<Runs>(kept_)),
        heads_(scratch_.take<int16_t>(layout_.spans)) {
    const int most_runs = at_most(most_rows, layout_.spans) + 1;
    auto* lists = scratch_.take<Runs::Run>(int64_t(kept_) * most_runs);
    auto* links = scratch_.take<int16_t>(int64_t(kept_) * most_rows);
    for (int n = 0; n < kept_; ++n) runs_[n] = {lists + n * most_runs, 0, links + n * most_rows};
    std::fill_n(heads_, layout_.spans, int16_t(-1));
  }

  void forward(Range rows, Range outputs) {
    const Range all{0, job_.inputs};
    const bool one_panel = outputs.count() <= panel_;  // then it stays in the tile throughout
    for (int64_t first = 0; first < job_.inputs; first += most_inputs_) {
      const Range inputs = all.part(first, most_inputs_);
      points_.read(job_.points, job_.inputs, rows, inputs, true);
      for (int64_t start = outputs.begin; start < outputs.end; start += panel_) {
        const Range panel = outputs.part(start, panel_);
        if (first == 0) fill_zero(tile_, block_vectors_ * ceil_div(panel.count(), kBlock));
        else if (!one_panel) copy_panel<true>(job_.results, rows, panel);
        contract_panel(rows, inputs, panel, start == outputs.begin, {});
        if (!one_panel || inputs.end == all.end) copy_panel<false>(job_.results, rows, panel);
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
      copy_panel<true>(job_.cotangents, rows, panel);
      contract_panel(rows, inputs, panel, start == 0, sums);
    }
    for (int input = 0; input < inputs.count(); ++input)
      combine_dots(job_.plan, points_, input, dots_, input, results_,
                   int(ceil_div(rows.count(), L)));
    results_.write(job_.results, job_.inputs, rows, inputs);
  }

 private:
  using V = Vec<T>;
  static constexpr int64_t kPanelBytes = 32 << 10, kMostTileBytes = 512 << 10;

  template <bool In, class Pointer>
  void copy_panel(const std::vector<Pointer>& arrays, Range rows, Range panel) {
    V* block = tile_;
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

  void contract_panel(Range rows, Range inputs, Range panel, bool first, const Weights<T>& sums) {
    for (int input = 0; input < inputs.count(); ++input) {
      const int kept = kept_ > 1 ? input : 0;
      V* features = features_ + int64_t(kept) * vectors_ * layout_.stride;
      if (first) prepare(rows.count(), inputs.begin + input, input, features, runs_[kept]);
      RunTask<T> task{job_.plan, runs_[kept]};
      task.plane_stride = layout_.slots * L;
      task.vector_stride = layout_.stride * L;
      task.size = job_.size;
      task.outputs = job_.outputs;
      task.channels = channels_;
      task.partial_dots = partial_dots_;
      task.fresh_dots = true;
      task.tile = tile_;
      for (int64_t start = panel.begin; start < panel.end; start += kBlock) {
        const int width = panel.part(start, kBlock).count();
        const auto from = job_.at(job_.weights, inputs.begin + input, start);
        const auto to = job_.at(sums, inputs.begin + input, start);
        if (rows.count() >= job_.size && inputs.begin + input + 1 < job_.inputs)
          prefetch(job_.at(job_.weights, inputs.begin + input + 1, start), width);
        aim_prefetch(task, rows, input, start + panel_);
        contract_block(task, reinterpret_cast<const T*>(features), width, from, to);
        if (job_.is(Kind::kWavelet)) contract_wavelets(task, rows.count(), input, width, from, to);
        task.tile += block_vectors_;
      }
      for (int d = 0, dots = int(job_.plan.dots.size()); d < dots; ++d)
        add_lane_sums(partial_dots_ + d, dots, rows.count(),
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
    link_runs(reinterpret_cast<const Integer<T>*>(spans_), rows, layout_.spans, heads_, runs);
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

  // The first few inputs of a block each fetch one line per row of the next panel's `output`.
  void aim_prefetch(RunTask<T>& task, Range rows, int input, int64_t output) const {
    constexpr int kLine = 64 / sizeof(T), kLines = ceil_div(kBlock, kLine);
    const int channel = input / kLines;
    output += input % kLines * kLine;
    const bool wanted = channel < channels_ && output < job_.outputs;
    task.upcoming_stride = wanted ? job_.outputs : 0;
    task.upcoming = reinterpret_cast<const T*>(tile_);
    if (wanted)
      task.upcoming = (job_.plan.forward ? job_.results[channel] : job_.cotangents[channel]) +
                      rows.begin * job_.outputs + output;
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
      const bool one_channel = plan.channels.size() == 1;
      if (plan.forward) kernels.forward[one_channel](task);
      if (plan.wants_weights()) kernels.weights[one_channel](task);
      if (plan.dots.size() == 1 && plan.dots[0].order > 0 && layout_.shift &&
          slots == layout_.slots)
        kernels.differenced_dot(task);
      else if (!plan.dots.empty()) kernels.dots[plan.dots.size() == 1](task);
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
  const int kept_;               // inputs whose features are held at once
  const int most_inputs_;
  const Columns<T> points_, dots_, results_;
  V *features_, *tile_, *partial_dots_;
  Index<T>* spans_;
  Runs* runs_;
  int16_t* heads_;
};

}  // namespace
}  // namespace kan
