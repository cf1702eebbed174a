// Tiles of a layer with few outputs: lanes go across rows, and each looks up its own weights.
#pragma once

#include "features.h"
#include "wavelets.h"

namespace kan {
namespace {

template <class T>
class NarrowTiles {
 public:
  static constexpr int L = kLanes<T>;
  static constexpr int kBlock = 1;

  static bool is_faster(const Job<T>& job) {
    if (job.is(Kind::kWavelet))  // the same work either way, so fill more of the lanes
      return job.rows * round_up(job.outputs, L) > job.outputs * round_up(job.rows, L) &&
             job.outputs < 4 * L;
    const int64_t most_outputs = tune(3, std::max(L / 4, 1));
    return job.rows >= L / 2 && job.outputs <= most_outputs &&
           FeatureLayout<T>(job, 0).spans * job.outputs <= 256;
  }

  // As many as keep one input's features in the first-level cache.
  static int best_rows(const Job<T>& job) {
    const int stride = FeatureLayout<T>(job, int(job.plan.orders.size())).stride;
    return L * std::clamp<int>((tune(4, 16) << 10) / ((stride + 1) * sizeof(V)), 2, 512 / L);
  }

  NarrowTiles(const Job<T>& job, int most_rows, int most_inputs)
      : job_(job),
        planes_(int(job.plan.orders.size())),
        layout_(job, planes_),
        most_inputs_(most_inputs),
        groups_(int(ceil_div(job.outputs * layout_.slots, L))),
        points_(scratch_, job.points.size(), most_inputs, most_rows),
        dots_(scratch_, job.plan.dots.size(), most_inputs, most_rows),
        results_(scratch_, job.plan.inputs.size(), most_inputs, most_rows),
        channels_(scratch_, std::max(job.results.size(), job.cotangents.size()), int(job.outputs), most_rows),
        by_order_(scratch_, planes_, int(job.outputs), most_rows),
        features_(scratch_.take<V>(ceil_div(most_rows, L) * layout_.stride)),
        buckets_(scratch_.take<V>(int64_t(layout_.spans) * groups_)),
        products_(scratch_.take<V>(groups_ * L)),
        spans_(scratch_.take<Index<T>>(ceil_div(most_rows, L))),
        curve_(scratch_.take<T>(job.size + 2 * layout_.shift)) {
    fill_zero(curve_, job.size + 2 * layout_.shift);
  }

  void forward(Range rows, Range outputs) {
    channels_.clear(job_.results.size());
    for (int64_t first = 0; first < job_.inputs; first += most_inputs_)
      contract(rows, Range{0, job_.inputs}.part(first, most_inputs_), {});
    channels_.write(job_.results, job_.outputs, rows, outputs);
  }

  // Writes these rows and inputs of the results, and adds the unscaled weight gradient to `sums`.
  void backward(Range rows, Range inputs, const Weights<T>& sums) {
    channels_.read(job_.cotangents, job_.outputs, rows, {0, job_.outputs}, false);
    dots_.clear(job_.plan.dots.size());
    contract(rows, inputs, sums);
    for (int input = 0; input < inputs.count(); ++input)
      combine_dots(job_.plan, points_, dots_, results_, input, vectors_);
    results_.write(job_.results, job_.inputs, rows, inputs);
  }

 private:
  using V = Vec<T>;

  void contract(Range rows, Range inputs, const Weights<T>& sums) {
    const Plan& plan = job_.plan;
    vectors_ = int(ceil_div(rows.count(), L));
    points_.read(job_.points, job_.inputs, rows, inputs, true);
    for (int column = 0; column < inputs.count(); ++column) {
      const int64_t input = inputs.begin + column;
      compute_features<T>({job_, layout_, job_.grid + input * job_.grid_columns(),
                           points_.column(0, column), vectors_, features_, spans_});
      for (int output = 0; output < job_.outputs; ++output) {
        const auto weights = job_.at(job_.weights, input, output);
        if (plan.forward || !plan.dots.empty()) contract_edge(weights, column, output);
        if (job_.is(Kind::kWavelet))
          contract_wavelet(weights, job_.at(sums, input, output), column, output);
      }
      if (plan.wants_weights()) add_weight_gradient(job_.at(sums, input, 0), column);
    }
  }

  void contract_edge(const Weights<const T>& weights, int column, int output) {
    const Plan& plan = job_.plan;
    const int vectors = vectors_;
    const T scale = weights.scale ? *weights.scale : T(1);
    for (int m = 0; m < job_.size; ++m)  // between `shift` zeros on each side
      curve_[layout_.shift + m] = scale * weights.coefficients[m * job_.outputs];
    const Table<T> curve(curve_, layout_.spans > 1 ? job_.size + 2 * layout_.shift : 0);

    V* edge = by_order_.column(0, 0);
    for (int plane = 0; plan.forward && plane < planes_; ++plane) {
      evaluate(curve, weights.base, plane, edge);
      for (const Term& term : plan.spread) {
        if (term.order != plan.orders[plane]) continue;
        V* y = channels_.column(term.channel, output);
        for (int v = 0; v < vectors; ++v) y[v] += monomial(term, points_, column, v) * edge[v];
      }
    }
    for (size_t d = 0; d < plan.dots.size(); ++d) {
      const int order = plan.dots[d].order;
      if (d == 0 || order != plan.dots[d - 1].order)
        evaluate(curve, weights.base, plan.plane_of_order[order], edge);
      const V* cotangent = channels_.column(plan.dots[d].channel, output);
      V* dot = dots_.column(d, column);
      for (int v = 0; v < vectors; ++v) dot[v] += cotangent[v] * edge[v];
    }
  }

  // One derivative of one edge function, at every row.
  void evaluate(const Table<T>& curve, const T* base, int plane, V* edge) const {
    const int slots = layout_.curve_slots, stride = layout_.stride, vectors = vectors_;
    const V* features = features_ + plane * layout_.slots;
    const T* coefficients = curve_;
    const bool local = layout_.spans > 1;
    for (int v = 0; v < vectors; ++v, features += stride) {
      V sum = base ? *base * features[slots] : V{};
      if (local) {
        Index<T> function = spans_[v];
        for (int m = 0; m < slots; ++m, function += 1) sum += features[m] * curve(function);
      } else {
        for (int m = 0; m < slots; ++m) sum += features[m] * coefficients[m];
      }
      edge[v] = sum;
    }
  }

  // Each row's products, one per output and slot, are turned into vectors and added to the bucket
  // of its span. With one span, the lanes are summed once at the end.
  void add_weight_gradient(const Weights<T>& sums, int column) {
    const int outputs = int(job_.outputs), slots = layout_.slots, groups = groups_;
    const bool local = layout_.spans > 1;
    pull_by_order(column);
    fill_zero(buckets_, int64_t(layout_.spans) * groups);
    fill_zero(products_, groups * L);
    for (int v = 0; v < vectors_; ++v) {
      bool fresh = local;
      for (int plane : job_.plan.spread_planes) {
        const V* features = features_ + int64_t(v) * layout_.stride + plane * slots;
        V* product = products_;
        for (int output = 0; output < outputs; ++output, product += slots) {
          const V pull = by_order_.column(plane, output)[v];
          if (fresh) for (int m = 0; m < slots; ++m) product[m] = features[m] * pull;
          else for (int m = 0; m < slots; ++m) product[m] += features[m] * pull;
        }
        fresh = false;
      }
      const Integer<T>* span = reinterpret_cast<const Integer<T>*>(spans_ + v);
      for (int group = 0; local && group < groups; ++group) {
        V square[L];
        V* buckets = buckets_ + group;
        load_square(group, square);
        transpose_square<T>(square);
        KAN_UNROLL
        for (int lane = 0; lane < L; ++lane) buckets[span[lane] * groups] += square[lane];
      }
    }
    for (int group = 0; !local && group < groups; ++group) {
      V square[L];
      load_square(group, square);
      buckets_[group] = lane_sums<T>(square);
    }
    empty_buckets(sums);
  }

  KAN_INLINE void load_square(int group, V (&square)[L]) const {
    KAN_UNROLL
    for (int n = 0; n < L; ++n) square[n] = products_[group * L + n];
  }

  // For each order and output, the sum of its terms' monomials times their cotangents.
  void pull_by_order(int column) {
    const int vectors = vectors_;
    for (int plane : job_.plan.spread_planes) {
      for (int output = 0; output < job_.outputs; ++output) {
        V* pull = by_order_.column(plane, output);
        bool first = true;
        for (const Term& term : job_.plan.spread) {
          if (term.order != job_.plan.orders[plane]) continue;
          const V* cotangent = channels_.column(term.channel, output);
          for (int v = 0; v < vectors; ++v)
            pull[v] = (first ? V{} : pull[v]) + monomial(term, points_, column, v) * cotangent[v];
          first = false;
        }
      }
    }
  }

  void empty_buckets(const Weights<T>& sums) const {
    for (int span = 0; span < layout_.spans; ++span) {
      const T* bucket = reinterpret_cast<const T*>(buckets_ + span * groups_);
      const int first = std::max(layout_.shift - span, 0);
      const int end = at_most(layout_.curve_slots, job_.size + layout_.shift - span);
      for (int output = 0; output < job_.outputs; ++output, bucket += layout_.slots) {
        for (int m = first; m < end; ++m)
          sums.coefficients[(span + m - layout_.shift) * job_.outputs + output] += bucket[m];
        if (sums.base) sums.base[output] += bucket[layout_.curve_slots];
      }
    }
  }

  struct WaveletPoints {
    const Columns<T> points, channels, dots;
    int input, output;

    V x(int v) const { return points.column(0, input)[v]; }
    V monomial(const Term& term, int v) const { return kan::monomial(term, points, input, v); }
    V& channel(int number, int v) const { return channels.column(number, output)[v]; }
    V& dot(int number, int v) const { return dots.column(number, input)[v]; }
  };

  void contract_wavelet(const Weights<const T>& from, const Weights<T>& to, int column, int output) {
    V weights[3], gradient[3];
    for (int m = 0; m < 3; ++m) weights[m] = splat(from.coefficients[m * job_.outputs]);
    run_wavelets<T>(job_.plan, weights, vectors_,
                    WaveletPoints{points_, channels_, dots_, column, output}, gradient);
    for (int m = 0; m < 3 && to.coefficients; ++m)
      to.coefficients[m * job_.outputs] += lane_sum<T>(gradient[m]);
  }

  const Job<T>& job_;
  Scratch scratch_;
  const int planes_;
  const FeatureLayout<T> layout_;
  const int most_inputs_;
  const int groups_;  // vectors that hold one number per output and slot
  const Columns<T> points_, dots_, results_;
  const Columns<T> channels_;  // outputs or cotangents
  const Columns<T> by_order_;
  V *features_, *buckets_, *products_;
  Index<T>* spans_;
  T* curve_;
  int vectors_ = 0;  // of rows, in the current tile
};

}  // namespace
}  // namespace kan
