// The weight gradient of each row apart: the rows of a Gauss-Newton Jacobian.
#pragma once

#include "basis_planes.h"
#include "wavelets.h"

namespace kan {
namespace {

template <class T>
class PointGradients {
 public:
  static constexpr int L = kLanes<T>;

  explicit PointGradients(const Job<T>& job)
      : job_(job),
        layout_(job, job.plan.planes),
        points_(scratch_, job.points.size(), L, L),
        features_(scratch_.take<V>(layout_.stride)),
        cotangents_(scratch_.take<V>(job.cotangents.size())) {}

  // At most one vector of rows.
  void write(Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      fill_zero(of_row(row).coefficients, job_.inputs * job_.size * job_.outputs);
    for (int64_t input = 0; input < job_.inputs; ++input) {
      const int column = int(input % L);
      if (column == 0)
        points_.read(job_.points, job_.inputs, rows, Range{0, job_.inputs}.part(input, L), true);
      Index<T> spans{};
      const FeatureTask<T> task{
          job_,      layout_, job_.grid + input * job_.grid_columns(), points_.column(0, column), 1,
          features_, &spans};
      compute_features(task);
      mix_channels(task, points_, column);
      for (int lane = 0; lane < rows.count(); ++lane)
        for (int64_t output = 0; output < job_.outputs; output += L)
          write_edges(rows.begin + lane, lane, input, output, int(spans[lane]));
    }
  }

 private:
  using V = Vec<T>;

  Weights<T> of_row(int64_t row) const {
    return job_.gradients.from(row * job_.row_stride, row * job_.row_stride);
  }

  struct WaveletPoint {
    const Columns<T>& points;
    int input, lane;
    V* cotangents;

    V x(int) const { return splat<T>(points.column(0, input)[0][lane]); }
    V monomial(const Term& term, int) const {
      return splat<T>(kan::monomial(term, points, input, 0)[lane]);
    }
    V& channel(int number, int) const { return cotangents[number]; }
    V& dot(int, int) const { return *cotangents; }  // the plan has none
  };

  KAN_INLINE void write_edges(int64_t row, int lane, int64_t input, int64_t output, int span) {
    const int64_t outputs = job_.outputs;
    const int lanes = at_most(outputs - output, L);
    const auto from = job_.at(job_.weights, input, output);
    const auto to = job_.at(of_row(row), input, output);
    for (size_t c = 0; c < job_.cotangents.size(); ++c)
      cotangents_[c] = load(job_.cotangents[c] + row * outputs + output, lanes);
    const auto slot_gradient = [&](int slot) __attribute__((always_inline)) {
      const T* features = reinterpret_cast<const T*>(features_ + slot) + lane;
      V sum{};
      for (const Plan::Channel& channel : job_.plan.channels)
        sum += features[channel.plane * layout_.slots * L] * cotangents_[channel.number];
      return sum;
    };

    const V scale = from.scale ? load(from.scale, lanes) : splat(T(1));
    V by_scale{};
    const int first = span - layout_.shift;
    const int end = at_most(first + layout_.curve_slots, job_.size);
    for (int function = std::max(first, 0); function < end; ++function) {
      const V gradient = slot_gradient(function - first);
      by_scale += gradient * load(from.coefficients + function * outputs, lanes);
      store(to.coefficients + function * outputs, gradient * scale, lanes);
    }
    if (to.scale) store(to.scale, by_scale, lanes);
    if (to.base) store(to.base, slot_gradient(layout_.curve_slots), lanes);

    if (!job_.is(Kind::kWavelet)) return;
    V weights[3], gradient[3];
    for (int m = 0; m < 3; ++m) weights[m] = load(from.coefficients + m * outputs, lanes);
    run_wavelets<T>(job_.plan, weights, 1, WaveletPoint{points_, int(input % L), lane, cotangents_},
                    gradient);
    for (int m = 0; m < 3; ++m) store(to.coefficients + m * outputs, gradient[m], lanes);
  }

  const Job<T>& job_;
  Scratch scratch_;
  const FeatureLayout<T> layout_;
  const Columns<T> points_;
  V *features_, *cotangents_;
};

}  // namespace
}  // namespace kan
