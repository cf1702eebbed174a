// The basis functions of one input over a tile of rows, a vector of rows at a time.
#pragma once

#include "tiles.h"
#include "vector_math.h"

namespace kan {
namespace {

// A slot is one basis function; the base term, if any, has the last. Splines get a slot for each
// one that is alive in the row's span, or with `every_spline` for each one in the basis.
template <class T>
struct FeatureLayout {
  int curve_slots, slots;
  int stride;  // vectors from one vector of rows to the next: values are [vector][plane][slot]
  int shift;   // slot m of a row in span s is basis function s + m - shift
  int spans;

  FeatureLayout(const Job<T>& job, int planes, bool every_spline = false) {
    const bool local = job.is(Kind::kSpline) && !every_spline;
    shift = local ? job.plan.family.degree : 0;
    spans = local ? job.size + shift : 1;
    curve_slots = local ? shift + 1 : job.is(Kind::kWavelet) ? 0 : job.size;
    slots = curve_slots + job.plan.has_base();
    stride = planes * slots;
  }
};

template <class T>
struct FeatureTask {
  const Job<T>& job;
  const FeatureLayout<T>& layout;
  const T* grid;  // this input's row
  const Vec<T>* x;
  int vectors;
  Vec<T>* values;
  Index<T>* spans;
  int inputs = 1;  // for splines, the lanes may instead be this many inputs, each with its own row
};

// Even knots give the span by arithmetic. That is only a guess, checked against the knots.
template <class T>
void find_spans(const FeatureTask<T>& task, const Table<T>& knots, int degree) {
  using V = Vec<T>;
  const int count = task.job.grid_columns(), last_span = count - 2;
  const auto knot = [&](int n) {
    return task.inputs == 1 ? splat(task.grid[n]) : knots(Index<T>{} + n);
  };
  const V start = knot(degree);
  const V density = T(task.job.size - degree) / (knot(task.job.size) - start);
  int trust = 2;  // guessing ends once it has missed more often than not
  for (int v = 0; v < task.vectors; ++v) {
    const V x = task.x[v];
    if (trust > 0) {
      V position = (x - start) * density + T(degree);
      position = position > T(0) ? position : V{};
      position = position < T(last_span) ? position : splat(T(last_span));
      const Index<T> span = task.spans[v] = __builtin_convertvector(position, Index<T>);
      const V low = span > 0 ? knots(span) : x, high = knots(span + 1);
      const bool missed = any<T>((x < low) | ((x >= high) & (span < last_span)));
      trust += missed ? -1 : 1;
      if (!missed) continue;
    }
    task.spans[v] = find_span<Index<T>>(x, count, [&](Index<T> at) { return knots(at); });
  }
}

template <int K, class T>
void spline_features(const FeatureTask<T>& task) {
  using V = Vec<T>;
  const int count = task.job.grid_columns(), last = count - 1;
  const int slots = task.layout.slots, stride = task.layout.stride;
  const int* orders = task.job.plan.orders.data();
  const int order_count = int(task.job.plan.orders.size());
  const bool local = task.layout.shift > 0;
  const int size = task.job.size;
  const Table<T> knots(task.grid, count, task.inputs);
  const Index<T> lowest{}, highest = lowest + last;
  find_spans(task, knots, K);

  for (int v = 0; v < task.vectors; ++v) {
    const Index<T> span = task.spans[v];
    V window[2 * K];
    KAN_UNROLL
    for (int j = 0; j < 2 * K; ++j) {
      Index<T> at = span + (j + 1 - K);
      if (j < K - 1) at = at > lowest ? at : lowest;
      if (j > K) at = at < highest ? at : highest;
      window[j] = knots(at);
    }
    const LocalSplines<K, T, V> splines(task.x[v], window);
    V* plane = task.values + int64_t(v) * stride;
    for (int n = 0; n < order_count; ++n, plane += slots) {
      V values[K + 1];
      splines.evaluate(orders[n], values);
      if (local) {
        KAN_UNROLL
        for (int m = 0; m <= K; ++m) plane[m] = values[m];
        continue;
      }
      Index<T> past = span;  // how far the span is past the spline: that picks its value
      for (int function = 0; function < size; ++function, past -= 1) {
        V value{};
        KAN_UNROLL
        for (int m = 0; m <= K; ++m) value = past == K - m ? values[m] : value;
        plane[function] = value;
      }
    }
  }
}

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
