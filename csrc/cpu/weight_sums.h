// Where the weight gradient is summed, and how the sums become the results.
#pragma once

#include "tiles.h"

namespace kan {
namespace {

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
        add_to(total.coefficients, part.coefficients, curve_);
        if (total.base) add_to(total.base, part.base, job_.outputs);
      }
      if (total.scale) split_by_scale(job_.at(job_.weights, input, 0), total);
    }
  }

 private:
  static constexpr int L = kLanes<T>;

  void split_by_scale(const Weights<const T>& weights, const Weights<T>& total) const {
    const int64_t outputs = job_.outputs;
    for (int m = 0; m < job_.size; ++m) {
      const T* coefficients = weights.coefficients + m * outputs;
      T* sums = total.coefficients + m * outputs;
      int64_t o = 0;
      for (; o + L <= outputs; o += L) {
        const Vec<T> sum = load(sums + o);
        store(total.scale + o,
              (m ? load(total.scale + o) : Vec<T>{}) + sum * load(coefficients + o));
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

}  // namespace
}  // namespace kan
