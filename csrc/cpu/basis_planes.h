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
  const int size = task.job.size;
  const int64_t stride = task.layout.stride, slot_stride = task.layout.slot_stride;
  V* const values = task.values;
  int offsets[Max + 1];  // of each order's plane; negative if it has none
  for (int n = 0; n <= order; ++n) offsets[n] = plan.plane_of_order[n] * task.layout.plane_stride;
  const auto put = [&](int v, int slot, int n, V value) __attribute__((always_inline)) {
    if (offsets[n] >= 0) values[v * stride + offsets[n] + slot * slot_stride] = value;
  };

  if (task.job.is(Kind::kPolynomial)) {
    const Placement<T> placement(task.grid[0], task.grid[1]);
    const T* recurrence = std::get<std::vector<T>>(plan.recurrences).data();
    T factors[Max + 1];
    for (int n = 0; n <= order; ++n) factors[n] = placement.to_derivative(n);
    // Warping a batch first leaves two loops short enough for the processor to overlap.
    constexpr int kBatch = 16;
    for (int first = 0; first < task.vectors; first += kBatch) {
      const int count = at_most(task.vectors - first, kBatch);
      V u[kBatch][Max + 1];
      for (int v = 0; v < count; ++v)
        warp_series<Max, T, Math>(plan.family.warp, placement(task.x[first + v]), order, u[v]);
      for (int v = 0; v < count; ++v)
        polynomial_series<Max, T>(recurrence, size, u[v], order, [&](int m, int n, V term) {
          put(first + v, m, n, n ? term * factors[n] : term);
        });
    }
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
  const int64_t stride = task.layout.stride, step = task.layout.slot_stride;
  const int64_t end = task.layout.slots * step, plane_stride = task.layout.plane_stride;
  for (const Plan::Channel& channel : plan.channels) {
    if (channel.plane < int(plan.orders.size())) continue;
    for (int t = channel.first_term; t < channel.end_term; ++t) {
      const Term& term = plan.spread[t];
      const Vec<T>* from = task.values + plan.plane_of_order[term.order] * plane_stride;
      Vec<T>* to = task.values + channel.plane * plane_stride;
      for (int v = 0; v < task.vectors; ++v, from += stride, to += stride) {
        const Vec<T> factor = monomial(term, points, input, v);
        if (t == channel.first_term)
          for (int64_t m = 0; m != end; m += step) to[m] = factor * from[m];
        else
          for (int64_t m = 0; m != end; m += step) to[m] += factor * from[m];
      }
    }
  }
}

}  // namespace
}  // namespace kan
