// Tiles of a layer with few outputs, with lanes across rows.
//
// Lanes in different spans cannot share weights, so every basis function is evaluated, zero or
// not. On a coarse grid that small dense product costs less than sorting the rows into runs.
#pragma once

#include "basis_planes.h"
#include "wavelets.h"

namespace kan {
namespace {

template <class T>
class NarrowTiles {
 public:
  static constexpr int L = kLanes<T>;
  static constexpr int kBlock = 1;
  static constexpr int kInputBlock = 64;

  // Compares rough cycles per row and input with those of `WideTiles`.
  static bool is_faster(const Job<T>& job) {
    const double filled = double(job.rows) / round_up(job.rows + !job.rows, L);
    const double vectors = ceil_div(job.outputs, L);
    if (job.is(Kind::kWavelet)) return job.outputs < 4 * L && job.outputs < filled * vectors * L;
    const Plan& plan = job.plan;
    const double orders = plan.orders.size(), terms = plan.spread.size() + plan.dots.size();
    const double spreading = job.is(Kind::kSpline) ? job.size * (plan.family.degree + 1.0) : 0;
    const double here =
        orders * (spreading + (job.size + 1.0) * job.outputs) / 2 + terms * job.outputs;
    const double dots = plan.dots.size();  // those of one order share half their work
    const double passes = plan.channels.size() + std::min(dots, (orders + dots) / 2);
    const double wide = passes * std::max(5.0, 1 + FeatureLayout<T>(job, 0).slots * vectors / 2);
    return here < wide * filled * L && job.outputs <= 4 * L;
  }

  // As many as keep one input's features in the first-level cache.
  static int best_rows(const Job<T>& job) {
    const int stride = FeatureLayout<T>(job, int(job.plan.orders.size()), true).stride;
    return L * std::clamp<int>((20 << 10) / ((stride + 1) * sizeof(V)), 8, 256 / L);
  }

  NarrowTiles(const Job<T>& job, int most_rows, int most_inputs)
      : job_(job),
        outputs_(int(job.outputs)),
        planes_(int(job.plan.orders.size())),
        layout_(job, planes_, true),
        most_inputs_(most_inputs),
        points_(scratch_, job.points.size(), most_inputs, most_rows),
        dots_(scratch_, job.plan.dots.size(), 1, most_rows),
        results_(scratch_, job.plan.inputs.size(), most_inputs, most_rows),
        channels_(scratch_, job.channels(), outputs_, most_rows),
        pulls_(scratch_, planes_, outputs_, most_rows),
        features_(scratch_.take<V>(ceil_div(most_rows, L) * layout_.stride)),
        totals_(scratch_.take<V>(layout_.slots * outputs_)),
        spans_(scratch_.take<Index<T>>(ceil_div(most_rows, L))),
        weights_(scratch_.take<T>(layout_.slots * outputs_ + L)) {}

  void forward(Range rows, Range outputs) {
    channels_.clear();
    for (int64_t first = 0; first < job_.inputs; first += most_inputs_)
      contract(rows, Range{0, job_.inputs}.part(first, most_inputs_), {});
    channels_.write(job_.results, job_.outputs, rows, outputs);
  }

  // Writes these rows and inputs of the results, and adds the unscaled weight gradient to `sums`.
  void backward(Range rows, Range inputs, const Weights<T>& sums) {
    channels_.read(job_.cotangents, job_.outputs, rows, {0, job_.outputs}, false);
    contract(rows, inputs, sums);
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
      dots_.clear();
      if (plan.forward || !plan.dots.empty()) contract_edges(input, column);
      if (plan.wants_weights()) add_weight_gradient(job_.at(sums, input, 0), column);
      for (int output = 0; output < outputs_ && job_.is(Kind::kWavelet); ++output)
        contract_wavelet(job_.at(job_.weights, input, output), job_.at(sums, input, output), column,
                         output);
      combine_dots(plan, points_, column, dots_, 0, results_, vectors_);
    }
  }

  void contract_edges(int64_t input, int column) {
    const Weights<const T> from = job_.at(job_.weights, input, 0);
    for (int slot = 0; slot < layout_.slots; ++slot) {  // in order: a store runs into the next slot
      const bool curve = slot < layout_.curve_slots;
      const T* weights = curve ? from.coefficients + slot * outputs_ : from.base;
      for (int o = 0; o < outputs_; o += L) {
        const int lanes = at_most(outputs_ - o, L);
        const V scale = curve && from.scale ? load(from.scale + o, lanes) : splat(T(1));
        store(weights_ + slot * outputs_ + o, scale * load(weights + o, lanes));
      }
    }
    for (int first = 0, count; first < outputs_; first += count) {
      count = even_piece(outputs_ - first, 8);
      with_constant<8>(count,
                       [&](auto n) { this->template contract_outputs<n.value>(first, column); });
    }
  }

  // Evaluates each derivative of N edge functions, and adds it to the outputs or dots that use it.
  template <int N>
  void contract_outputs(int first, int column) const {
    const Plan& plan = job_.plan;
    const int slots = layout_.slots, outputs = outputs_, stride = channels_.stride();
    const T* weights = weights_ + first;
    const auto evaluate = [=](const V* features, V(&edges)[N]) __attribute__((always_inline)) {
      KAN_UNROLL
      for (int n = 0; n < N; ++n) edges[n] = V{};
      for (int slot = 0; slot < slots; ++slot) {
        KAN_UNROLL
        for (int n = 0; n < N; ++n) edges[n] += features[slot] * weights[slot * outputs + n];
      }
    };
    const Columns<T> channels = channels_, dots = dots_, points = points_;
    for (int plane = 0; plane < planes_; ++plane) {
      const Plan::Plane& users = plan.users[plane];
      const Term *terms = users.terms.data(),
                 *terms_end = terms + (plan.forward ? users.terms.size() : 0);
      const Plan::Dot* all_dots = plan.dots.data();
      const int first_dot = users.first_dot, end_dot = users.end_dot;
      if (terms == terms_end && first_dot == end_dot) continue;
      const V* features = features_ + plane * slots;
      for (int v = 0, vectors = vectors_, step = layout_.stride; v < vectors;
           ++v, features += step) {
        V edges[N];
        evaluate(features, edges);
        for (const Term* term = terms; term != terms_end; ++term) {
          const V factor = monomial(*term, points, column, v);
          V* y = channels.column(term->channel, first) + v;
          KAN_UNROLL
          for (int n = 0; n < N; ++n) y[n * stride] += factor * edges[n];
        }
        for (int d = first_dot; d < end_dot; ++d) {
          const V* cotangent = channels.column(all_dots[d].channel, first) + v;
          V sum = dots.column(d, 0)[v];
          KAN_UNROLL
          for (int n = 0; n < N; ++n) sum += cotangent[n * stride] * edges[n];
          dots.column(d, 0)[v] = sum;
        }
      }
    }
  }

  void add_weight_gradient(const Weights<T>& sums, int column) {
    bool fresh = true;
    for (int plane = 0; plane < planes_; ++plane) {
      const std::vector<Term>& terms = job_.plan.users[plane].terms;
      if (terms.empty()) continue;
      const V* pulls = pull(terms, plane, column);
      for (int slot = 0, slots; slot < layout_.slots; slot += slots) {
        slots = even_piece(layout_.slots - slot, kMostSlots);
        for (int first = 0, count; first < outputs_; first += count) {
          count = even_piece(outputs_ - first, 4);
          with_constant<kMostSlots>(slots, [&](auto s) {
            with_constant<4>(count, [&](auto n) {
              this->template add_products<s.value, n.value>(
                  features_ + plane * layout_.slots + slot, pulls + first * pulls_.stride(),
                  totals_ + slot * outputs_ + first, fresh);
            });
          });
        }
      }
      fresh = false;
    }
    const int curve = layout_.curve_slots * outputs_;
    add_lane_sums(totals_, 1, curve, sums.coefficients);
    if (sums.base) add_lane_sums(totals_ + curve, 1, outputs_, sums.base);
  }

  // For each output, the sum of these terms' monomials times their cotangents.
  const V* pull(const std::vector<Term>& terms, int plane, int column) const {
    if (terms.size() == 1 && terms[0].is_bare()) return channels_.column(terms[0].channel, 0);
    V* pulls = pulls_.column(plane, 0);
    const int outputs = outputs_, stride = pulls_.stride();
    for (const Term& term : terms) {
      const V* cotangents = channels_.column(term.channel, 0);
      const bool first = &term == terms.data();
      for (int v = 0; v < vectors_; ++v) {
        const V factor = monomial(term, points_, column, v);
        for (int at = v; at < outputs * stride; at += stride)
          pulls[at] = (first ? V{} : pulls[at]) + factor * cotangents[at];
      }
    }
    return pulls;
  }

  static constexpr int kMostSlots = kRegisters == 32 ? 5 : 3;

  template <int S, int N>
  __attribute__((noinline)) void add_products(const V* features, const V* pulls, V* totals,
                                              bool fresh) const {
    const int stride = pulls_.stride(), outputs = outputs_;
    V sums[S * N];
    KAN_UNROLL
    for (int at = 0; at < S * N; ++at) sums[at] = fresh ? V{} : totals[at / N * outputs + at % N];
    for (int v = 0; v < vectors_; ++v, features += layout_.stride) {
      KAN_UNROLL
      for (int at = 0; at < S * N; ++at) sums[at] += features[at / N] * pulls[at % N * stride + v];
    }
    KAN_UNROLL
    for (int at = 0; at < S * N; ++at) totals[at / N * outputs + at % N] = sums[at];
  }

  struct WaveletPoints {
    const Columns<T> points, channels, dots;
    int input, output;

    V x(int v) const { return points.column(0, input)[v]; }
    V monomial(const Term& term, int v) const { return kan::monomial(term, points, input, v); }
    V& channel(int number, int v) const { return channels.column(number, output)[v]; }
    V& dot(int number, int v) const { return dots.column(number, 0)[v]; }
  };

  void contract_wavelet(const Weights<const T>& from, const Weights<T>& to, int column,
                        int output) {
    V weights[3], gradient[3];
    for (int m = 0; m < 3; ++m) weights[m] = splat(from.coefficients[m * job_.outputs]);
    run_wavelets<T>(job_.plan, weights, vectors_,
                    WaveletPoints{points_, channels_, dots_, column, output}, gradient);
    for (int m = 0; m < 3 && to.coefficients; ++m)
      to.coefficients[m * job_.outputs] += lane_sum<T>(gradient[m]);
  }

  const Job<T>& job_;
  Scratch scratch_;
  const int outputs_, planes_;
  const FeatureLayout<T> layout_;
  const int most_inputs_;
  const Columns<T> points_, dots_, results_;
  const Columns<T> channels_;  // outputs or cotangents
  const Columns<T> pulls_;
  V* features_;
  V* totals_;  // one input's weight gradient, (slots, outputs), before the sum across lanes
  Index<T>* spans_;
  T* weights_;       // one input's, (slots, outputs), scaled
  int vectors_ = 0;  // of rows, in the current tile
};

}  // namespace
}  // namespace kan
