// Tiles of a layer whose basis functions are all alive everywhere, such as polynomials.
//
// The features of a block of inputs form a matrix, with a line for each input and slot, and lanes
// across rows. The outputs and both gradients are then matrix products.
#pragma once

#include "basis_planes.h"
#include "product.h"

namespace kan {
namespace {

template <class T>
class DenseTiles {
 public:
  static constexpr int L = kLanes<T>;
  static constexpr int kBlock = 2 * L;
  static constexpr int kInputBlock = 16;

  static bool is_faster(const Job<T>& job) {
    if (job.is(Kind::kSpline) || job.is(Kind::kWavelet)) return false;
    // With fewer outputs, it pays to sum each edge's slots before the channels are mixed.
    const int least_outputs = !job.plan.forward ? 14 : job.channels() > 1 ? 8 : 2;
    return job.rows >= L && job.outputs >= least_outputs && job.size <= kMostSize;
  }

  // As many as keep a block's features in the second-level cache.
  static int best_rows(const Job<T>& job) {
    constexpr int kLeast = Product<T>::kWidth * L;
    const int64_t row_bytes =
        FeatureLayout<T>(job, job.plan.planes).stride * kInputBlock * sizeof(T);
    return std::clamp<int>(kSecondLevelBytes / row_bytes / kLeast * kLeast, kLeast, 128);
  }

  DenseTiles(const Job<T>& job, int most_rows, int most_inputs)
      : job_(job),
        most_inputs_(job.plan.forward ? at_most(most_inputs, kInputBlock) : most_inputs),
        most_outputs_(at_most(job.outputs, job.plan.forward ? 4 * kPanel : kPanel)),
        layout_(job, job.plan.planes),
        lines_(most_inputs_ * layout_.slots),
        width_(padded_vectors<T>(at_most(job.outputs, kPanel))),
        points_(scratch_, job.points.size(), most_inputs_, most_rows),
        features_(scratch_, job.plan.planes, lines_, most_rows),
        channels_(scratch_, job.channels(), most_outputs_, most_rows),
        pulls_(scratch_, job.plan.dots.empty() ? 0 : job.channels(), lines_, most_rows),
        dots_(scratch_, job.plan.dots.size(), 1, most_rows),
        results_(scratch_, job.plan.inputs.size(), most_inputs_, most_rows),
        weights_(scratch_.take<V>(int64_t(lines_) * width_)),
        cotangents_(scratch_.take<V>(int64_t(most_rows) * width_)) {
    layout_.stride = 1;
    layout_.slot_stride = features_.stride();
    layout_.plane_stride = lines_ * features_.stride();
  }

  void forward(Range rows, Range outputs) {
    for (int64_t begin = outputs.begin; begin < outputs.end; begin += most_outputs_) {
      const Range held = outputs.part(begin, most_outputs_);
      for (int64_t first = 0; first < job_.inputs; first += most_inputs_) {
        const Range inputs = Range{0, job_.inputs}.part(first, most_inputs_);
        expand(rows, inputs);
        for (int64_t start = begin; start < held.end; start += kPanel) {
          const Range panel = held.part(start, kPanel);
          pack_weights(inputs, panel);
          for (const Plan::Channel& channel : job_.plan.channels)
            Product<T>{{scalars(weights_), 1},
                       width_ * L,
                       {features_.column(channel.plane, 0), features_.stride()},
                       {channels_.column(channel.number, start - begin), channels_.stride()},
                       inputs.count() * layout_.slots,
                       first == 0}
                .run(panel.count(), vectors_);
        }
      }
      channels_.write(job_.results, job_.outputs, rows, held);
    }
  }

  // Writes these rows and inputs of the results, and adds the unscaled weight gradient to `sums`.
  void backward(Range rows, Range inputs, const Weights<T>& sums) {
    expand(rows, inputs);
    for (int64_t start = 0; start < job_.outputs; start += kPanel) {
      const Range panel = Range{0, job_.outputs}.part(start, kPanel);
      if (job_.plan.wants_weights()) add_weight_gradient(rows, inputs, panel, sums);
      if (!job_.plan.dots.empty()) pull(rows, inputs, panel);
    }
    for (int input = 0; input < inputs.count(); ++input) {
      sum_dots(input);
      combine_dots(job_.plan, points_, input, dots_, 0, results_, vectors_);
    }
    results_.write(job_.results, job_.inputs, rows, inputs);
  }

 private:
  using V = Vec<T>;
  static constexpr int kMostSize = 32;  // past it, a block's lines leave the first-level cache
  static constexpr int kPanel = 1024 / sizeof(T);  // outputs

  static const T* scalars(const V* vectors) { return reinterpret_cast<const T*>(vectors); }

  void expand(Range rows, Range inputs) {
    vectors_ = int(ceil_div(rows.count(), L));
    points_.read(job_.points, job_.inputs, rows, inputs, true);
    for (int input = 0; input < inputs.count(); ++input) {
      const FeatureTask<T> task{job_,
                                layout_,
                                job_.grid + (inputs.begin + input) * job_.grid_columns(),
                                points_.column(0, input),
                                vectors_,
                                features_.column(0, input * layout_.slots)};
      compute_features(task);
      mix_channels(task, points_, input);
    }
  }

  // Calls visit(line of `weights_`, the same in `all`, the scale that it takes or null).
  template <class U, class Visit>
  KAN_INLINE void each_line(const Weights<U>& all, Range inputs, Range panel, Visit visit) const {
    V* line = weights_;
    for (int64_t input = inputs.begin; input < inputs.end; ++input) {
      const Weights<U> edge = job_.at(all, input, panel.begin);
      for (int slot = 0; slot < layout_.curve_slots; ++slot, line += width_)
        visit(line, edge.coefficients + slot * job_.outputs, edge.scale);
      if (edge.base) visit(std::exchange(line, line + width_), edge.base, nullptr);
    }
  }

  void pack_weights(Range inputs, Range panel) const {
    each_line(job_.weights, inputs, panel, [=](V* line, const T* weights, const T* scale) {
      each_vector<T>(panel.count(), [=](size_t at, auto... lanes) {
        const V weight = load(weights + at, lanes...);
        line[at / L] = scale ? weight * load(scale + at, lanes...) : weight;
      });
    });
  }

  // The cotangents, times each line's weights.
  void pull(Range rows, Range inputs, Range panel) const {
    pack_weights(inputs, panel);
    channels_.read(job_.cotangents, job_.outputs, rows, panel, false);
    for (int c = 0; c < job_.channels(); ++c) {
      const auto is_its = [c](const Plan::Dot& dot) { return dot.channel == c; };
      if (std::any_of(job_.plan.dots.begin(), job_.plan.dots.end(), is_its))
        Product<T>{{scalars(weights_), width_ * L},
                   1,
                   {channels_.column(c, 0), channels_.stride()},
                   {pulls_.column(c, 0), pulls_.stride()},
                   panel.count(),
                   panel.begin == 0}
            .run(inputs.count() * layout_.slots, vectors_);
    }
  }

  void sum_dots(int input) const {
    const int slots = layout_.slots, stride = features_.stride();
    for (size_t d = 0; d < job_.plan.dots.size(); ++d) {
      const Plan::Dot dot = job_.plan.dots[d];
      const V* features = features_.column(job_.plan.plane_of_order[dot.order], input * slots);
      const V* pulls = pulls_.column(dot.channel, input * slots);
      for (int v = 0; v < vectors_; ++v) {
        V sum{};
        for (int at = v; at < slots * stride; at += stride) sum += features[at] * pulls[at];
        dots_.column(d, 0)[v] = sum;
      }
    }
  }

  // Here the lanes go across outputs, and `weights_` holds the sums.
  void add_weight_gradient(Range rows, Range inputs, Range panel, const Weights<T>& sums) const {
    for (const Plan::Channel& channel : job_.plan.channels) {
      const T* from = job_.cotangents[channel.number] + rows.begin * job_.outputs + panel.begin;
      V* to = cotangents_;
      for (int row = 0; row < rows.count(); ++row, from += job_.outputs, to += width_)
        each_vector<T>(panel.count(),
                       [=](size_t at, auto... lanes) { to[at / L] = load(from + at, lanes...); });
      Product<T>{{scalars(features_.column(channel.plane, 0)), features_.stride() * L},
                 1,
                 {cotangents_, width_},
                 {weights_, width_},
                 rows.count(),
                 &channel == job_.plan.channels.data()}
          .run(inputs.count() * layout_.slots, int(ceil_div(panel.count(), L)));
    }
    each_line(sums, inputs, panel,
              [=](const V* line, T* sum, const T*) { add_to(sum, scalars(line), panel.count()); });
  }

  const Job<T>& job_;
  Scratch scratch_;
  const int most_inputs_, most_outputs_;
  FeatureLayout<T> layout_;
  const int lines_;
  const int width_;  // of a panel's line, in vectors
  const Columns<T> points_, features_;
  const Columns<T> channels_;  // outputs or cotangents
  const Columns<T> pulls_, dots_, results_;
  V *weights_, *cotangents_;  // (lines, width_) and (rows, width_)
  int vectors_ = 0;           // of rows, in the current tile
};

}  // namespace
}  // namespace kan
