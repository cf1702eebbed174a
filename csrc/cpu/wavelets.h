// A vector of wavelet edges, whose lanes may be rows or outputs.
#pragma once

#include "vector_math.h"

namespace kan {
namespace {

// The curve is height * psi(rate * (x - shift)). `Max` bounds the orders asked for.
template <int Max, class T>
class WaveletEdges {
 public:
  using V = Vec<T>;

  KAN_INLINE WaveletEdges(const Plan& plan, V height, V shift, V rate)
      : degree_(plan.family.degree),
        order_(Max < kMaxOrder ? Max : plan.orders.back() + 1),
        frequency_(T(plan.family.frequency)),
        height_(height),
        shift_(shift),
        rate_(rate) {
    power_[0] = splat(T(1));
    KAN_UNROLL
    for (int n = 0; n < order_; ++n) power_[n + 1] = power_[n] * rate;
  }

  KAN_INLINE void move_to(V x) {
    offset_ = x - shift_;
    const V z = clamp_magnitude(offset_ * rate_, T(40));
    V real = VectorMath<T>::exp(z * z * T(-0.5)), earlier{};
    if (frequency_ == 0) {  // Hermite's recurrence, which reaches psi after `degree` steps
      earlier = degree_ == 2 ? -z * real : real;
      psi_[0] = degree_ == 2 ? -z * earlier - real : degree_ == 1 ? -z * real : real;
      KAN_UNROLL
      for (int n = 0; n < order_; ++n)
        psi_[n + 1] = -z * psi_[n] - T(degree_ + n) * (n ? psi_[n - 1] : earlier);
      return;
    }
    V imaginary, cosine, earlier_imaginary{};
    VectorMath<T>::sincos(z * frequency_, imaginary, cosine);
    imaginary *= real;
    psi_[0] = real * cosine;
    KAN_UNROLL
    for (int n = 0; n < order_; ++n) {
      psi_[n + 1] = -z * psi_[n] - frequency_ * imaginary - T(n) * (n ? psi_[n - 1] : earlier);
      const V next = -z * imaginary + frequency_ * psi_[n] - T(n) * earlier_imaginary;
      earlier_imaginary = imaginary;
      imaginary = next;
    }
  }

  KAN_INLINE V curve(int order) const { return height_ * power_[order] * psi_[order]; }

  // sums += pull * the gradient of curve(order) in (height, shift, rate). Needs order < Max.
  KAN_INLINE void add_gradient(int order, V pull, V (&sums)[3]) const {
    const V slope = pull * height_ * power_[order] * psi_[order + 1];
    sums[0] += pull * power_[order] * psi_[order];
    sums[1] -= slope * rate_;
    sums[2] += slope * offset_;
    if (order > 0) sums[2] += pull * height_ * T(order) * power_[order - 1] * psi_[order];
  }

 private:
  int degree_, order_;
  T frequency_;
  V height_, shift_, rate_, offset_;
  V power_[Max + 1], psi_[Max + 1];
};

template <int Max, class T, class Points>
void wavelet_loop(const Plan& plan, const Vec<T> (&weights)[3], int count, const Points points,
                  Vec<T> (&gradient)[3]) {
  WaveletEdges<Max, T> edges(plan, weights[0], weights[1], weights[2]);
  const Term *spread = plan.spread.data(), *spread_end = spread + plan.spread.size();
  const Plan::Dot* dots = plan.dots.data();
  const int dot_count = int(plan.dots.size());
  Vec<T> sums[3] = {};
  for (int n = 0; n < count; ++n) {
    edges.move_to(points.x(n));
    if constexpr (Max <= 1) {  // a plain layer: the orders are constants, so psi stays in registers
      if constexpr (Max == 0) points.channel(0, n) += edges.curve(0);
      else edges.add_gradient(0, points.channel(0, n), sums);
      if (Max == 1 && dot_count) points.dot(0, n) += edges.curve(Max) * points.channel(0, n);
      continue;
    }
    for (const Term* term = spread; term != spread_end; ++term) {
      Vec<T>& channel = points.channel(term->channel, n);
      if (plan.forward) channel += points.monomial(*term, n) * edges.curve(term->order);
      else edges.add_gradient(term->order, points.monomial(*term, n) * channel, sums);
    }
    for (int d = 0; d < dot_count; ++d)
      points.dot(d, n) += edges.curve(dots[d].order) * points.channel(dots[d].channel, n);
  }
  for (int m = 0; m < 3; ++m) gradient[m] = sums[m];
}

// Runs the plan for one vector of edges over `count` points. `Points` gives, for each, its x, a
// term's monomial, a channel's output or cotangent, and a dot's running sum.
template <class T, class Points>
void run_wavelets(const Plan& plan, const Vec<T> (&weights)[3], int count, const Points& points,
                  Vec<T> (&gradient)[3]) {
  const bool plain_value = plan.spread.size() == 1 && plan.channels[0].number == 0 &&
                           plan.channels[0].plane == plan.plane_of_order[0];
  const bool plain_slope = plan.dots.empty() || (plan.dots.size() == 1 && plan.dots[0].order == 1 &&
                                                 plan.dots[0].channel == 0);
  const auto loop = !plain_value || !plain_slope ? wavelet_loop<kMaxOrder + 1, T, Points>
                    : plan.forward               ? wavelet_loop<0, T, Points>
                                                 : wavelet_loop<1, T, Points>;
  loop(plan, weights, count, points, gradient);
}

}  // namespace
}  // namespace kan
