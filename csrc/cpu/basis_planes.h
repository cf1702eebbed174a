// The basis functions of one input over a tile of rows, a vector of rows at a time.
#pragma once

#include "spline_planes.h"
#include "tiles.h"
#include "vector_math.h"

namespace kan {
namespace {

// The recurrences that yield every order up to the highest; `Max` bounds it.
template <int Max, class T>
void series_features(const FeatureTask<T>& task) {
  using V = Vec<T>;
  using Math = VectorMath<T>;
  const Plan& plan = task.job.plan;
  const int order = Max < kMaxOrder ? Max : plan.orders.back();
  const int size = task.job.size, stride = task.layout.stride;
  int offsets[Max + 1];  // of each order's plane; negative if it has none
  for (int n = 0; n <= order; ++n) offsets[n] = plan.plane_of_order[n] * task.layout.slots;
  const auto put = [&](int v, int slot, int n, V value) __attribute__((always_inline)) {
    if (offsets[n] >= 0) task.values[int64_t(v) * stride + offsets[n] + slot] = value;
  };

  if (task.job.is(Kind::kPolynomial)) {
    for (int v = 0; v < task.vectors; ++v)
      polynomial_derivatives<Max, T, Math>(plan.family.warp, plan.family.recurrence.data(), size,
                                           task.grid[0], task.grid[1], task.x[v], order,
                                           [&](int m, int n, V value) { put(v, m, n, value); });
  } else if (task.job.is(Kind::kRbf)) {
    const T stretch = T(size - 1) / (task.grid[size - 1] - task.grid[0]);
    for (int v = 0; v < task.vectors; ++v)
      for (int m = 0; m < size; ++m)
        gaussian_derivatives<Max, T, Math>(task.grid[m], stretch, task.x[v], order,
                                           [&](int n, V value) { put(v, m, n, value); });
  }
  if (!plan.has_base()) return;
  const int base_slot = task.layout.curve_slots;
  for (int v = 0; v < task.vectors; ++v)
    activation_derivatives<Max, T, Math>(plan.activation, task.x[v], order,
                                         [&](int n, V value) { put(v, base_slot, n, value); });
}

// Fills the plane of each order in use and, for splines, the spans.
template <class T>
void compute_features(const FeatureTask<T>& task) {
  using Kernel = void (*)(const FeatureTask<T>&);
  static constexpr Kernel kByDegree[kMaxDegree] = {
      spline_features<1, T>, spline_features<2, T>, spline_features<3, T>, spline_features<4, T>,
      spline_features<5, T>, spline_features<6, T>, spline_features<7, T>};
  static constexpr Kernel kByOrder[] = {series_features<0, T>, series_features<1, T>,
                                        series_features<2, T>, series_features<3, T>,
                                        series_features<kMaxOrder, T>};
  if (task.job.is(Kind::kSpline)) kByDegree[task.job.plan.family.degree - 1](task);
  kByOrder[at_most(task.job.plan.orders.back(), 4)](task);
}

// Fills the planes of the channels that combine several terms or carry factors.
template <class T>
void mix_channels(const FeatureTask<T>& task, const Columns<T>& points, int input) {
  const Plan& plan = task.job.plan;
  const int slots = task.layout.slots, stride = task.layout.stride;
  for (const Plan::Channel& channel : plan.channels) {
    if (channel.plane < int(plan.orders.size())) continue;
    for (int t = channel.first_term; t < channel.end_term; ++t) {
      const Term& term = plan.spread[t];
      const Vec<T>* from = task.values + plan.plane_of_order[term.order] * slots;
      Vec<T>* to = task.values + channel.plane * slots;
      for (int v = 0; v < task.vectors; ++v, from += stride, to += stride) {
        const Vec<T> factor = monomial(term, points, input, v);
        if (t == channel.first_term)
          for (int m = 0; m < slots; ++m) to[m] = factor * from[m];
        else
          for (int m = 0; m < slots; ++m) to[m] += factor * from[m];
      }
    }
  }
}

}  // namespace
}  // namespace kan
