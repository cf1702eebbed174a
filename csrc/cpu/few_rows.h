// The forward pass of a spline layer on too few rows to fill a vector or to share weights.
//
// The basis is evaluated with lanes across inputs. Each row then reads just its live weights.
#pragma once

#include "basis_planes.h"

namespace kan {
namespace {

template <class T>
class FewRows {
 public:
  static constexpr int L = kLanes<T>;
  static constexpr int kBlock = 4 * L;

  static bool is_faster(const Job<T>& job) {
    return job.plan.forward && job.is(Kind::kSpline) && job.rows < job.inputs && job.rows <= 6;
  }

  static int best_rows(const Job<T>&) { return L; }

  FewRows(const Job<T>& job, int most_rows, int)
      : job_(job),
        layout_(job, job.plan.planes),
        points_(scratch_, job.points.size(), 1, most_rows * L),
        features_(scratch_.take<V>(most_rows * layout_.stride)),
        spans_(scratch_.take<Index<T>>(most_rows)),
        width_(ceil_div(job.outputs, L)),
        sums_(scratch_.take<V>(most_rows * job.channels() * width_)) {}

  void forward(Range rows, Range outputs) {
    const int channels = job_.channels();
    fill_zero(sums_, rows.count() * channels * width_);
    for (int64_t first = 0; first < job_.inputs; first += L) {
      const int inputs = at_most(job_.inputs - first, L);
      for (size_t point = 0; point < job_.points.size(); ++point)
        for (int row = 0; row < rows.count(); ++row)
          points_.column(point, 0)[row] =
              load(job_.points[point] + (rows.begin + row) * job_.inputs + first, inputs);
      const FeatureTask<T> task{job_,
                                layout_,
                                job_.grid + first * job_.grid_columns(),
                                points_.column(0, 0),
                                rows.count(),
                                features_,
                                spans_,
                                inputs};
      compute_features(task);
      mix_channels(task, points_, 0);
      with_constant<kMaxDegree>(layout_.shift, [&](auto degree) {
        this->template contract<degree.value>(rows.count(), {first, first + inputs}, outputs);
      });
    }
    for (int row = 0; row < rows.count(); ++row)
      for (int c = 0; c < channels; ++c)
        std::memcpy(job_.results[c] + (rows.begin + row) * job_.outputs + outputs.begin,
                    sums_ + (row * channels + c) * width_, outputs.count() * sizeof(T));
  }

 private:
  using V = Vec<T>;

  template <int K>
  __attribute__((noinline)) void contract(int rows, Range inputs, Range outputs) const {
    const int width = outputs.count(), size = job_.size;
    for (int lane = 0; lane < inputs.count(); ++lane) {
      const Weights<const T> weights = job_.at(job_.weights, inputs.begin + lane, outputs.begin);
      V* sums = sums_;
      for (int row = 0; row < rows; ++row) {
        const int first = int(spans_[row][lane]) - K;
        for (const Plan::Channel& channel : job_.plan.channels) {
          const V* plane = features_ + row * layout_.stride + channel.plane * layout_.slots;
          const T* features = reinterpret_cast<const T*>(plane) + lane;
          const T* splines[K + 1];
          V values[K + 1];
          KAN_UNROLL
          for (int m = 0; m <= K; ++m) {  // past either end of the basis a spline counts as zero
            const bool exists = unsigned(first + m) < unsigned(size);
            splines[m] = weights.coefficients + (exists ? first + m : 0) * job_.outputs;
            values[m] = splat(features[m * L] * T(exists));
          }
          const V activation = splat(weights.base ? features[(K + 1) * L] : T(0));
          const auto add = [&](size_t o, auto... lanes) __attribute__((always_inline)) {
            V edges = values[0] * load(splines[0] + o, lanes...);
            KAN_UNROLL
            for (int m = 1; m <= K; ++m) edges += values[m] * load(splines[m] + o, lanes...);
            if (weights.scale) edges *= load(weights.scale + o, lanes...);
            if (weights.base) edges += activation * load(weights.base + o, lanes...);
            sums[o / L] += edges;
          };
          each_vector<T>(width, add);
          sums += width_;
        }
      }
    }
  }

  const Job<T>& job_;
  Scratch scratch_;
  const FeatureLayout<T> layout_;
  const Columns<T> points_;  // one column per array; here a vector holds inputs of one row
  V* features_;
  Index<T>* spans_;
  const int64_t width_;  // of a row of outputs, in vectors
  V* sums_;              // [row][channel][width_]
};

}  // namespace
}  // namespace kan
