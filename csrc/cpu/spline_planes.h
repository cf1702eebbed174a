// The spans and B-splines of one input over a tile of rows.
#pragma once

#include "feature_layout.h"

namespace kan {
namespace {

// Whether the knots are `step` apart, but for the rounding of a coarse grid's.
template <class T>
bool is_even(const T* knots, int count, T step) {
  constexpr int L = kLanes<T>;
  if (step < std::numeric_limits<T>::min()) return false;  // its inverse would overflow
  const T tolerance = step * T(sizeof(T) == 4 ? 1e-5 : 1e-13);
  for (int first = 0; first < count - 1; first += L) {
    const int gaps = at_most(count - 1 - first, L);
    const Vec<T> excess = load(knots + first + 1, gaps) - load(knots + first, gaps) - step;
    if (any<T>(~(magnitude(excess) < tolerance) & (lane_numbers<T>() < gaps))) return false;
  }
  return true;
}

// Writes one vector of rows' splines to the plane of each order.
template <int K, class T>
class SplinePlanes {
 public:
  explicit SplinePlanes(const FeatureTask<T>& task)
      : values_(task.values),
        orders_(task.job.plan.orders.data()),
        order_count_(int(task.job.plan.orders.size())),
        slots_(task.layout.slots),
        stride_(task.layout.stride),
        spread_(task.layout.shift ? 0 : task.job.size) {}

  KAN_INLINE void write(int v, Index<T> span, const LocalSplines<K, T, Vec<T>>& splines) const {
    Vec<T>* plane = values_ + int64_t(v) * stride_;
    for (int n = 0; n < order_count_; ++n, plane += slots_) {
      Vec<T> values[K + 1];
      splines.evaluate(orders_[n], values);
      if (!spread_) {
        KAN_UNROLL
        for (int m = 0; m <= K; ++m) plane[m] = values[m];
        continue;
      }
      // holds[m] marks the rows where values[m] is this function's; each function shifts them on.
      Index<T> holds[K + 1], next = span - K;
      KAN_UNROLL
      for (int m = 0; m < K; ++m) holds[m] = span == K - 1 - m;
      for (int function = 0; function < spread_; ++function, next -= 1) {
        Index<T> bits{};
        KAN_UNROLL
        for (int m = K; m >= 0; --m) {
          holds[m] = m ? holds[m - (m > 0)] : next == 0;
          bits |= holds[m] & (Index<T>)values[m];
        }
        plane[function] = (Vec<T>)bits;
      }
    }
  }

 private:
  Vec<T>* values_;
  const int* orders_;
  int order_count_, slots_, stride_;
  int spread_;  // over how many slots, if each spline has its own
};

template <class T>
__attribute__((noinline)) Index<T> search_span(Vec<T> x, const Table<T>& knots, int count) {
  return find_span<Index<T>>(x, count, [&](Index<T> at) { return knots(at); });
}

// Even knots need no division, and only the span's own two knots, which check the guess.
template <int K, class T>
void even_splines(const FeatureTask<T>& task, const Table<T>& knots, T step) {
  using V = Vec<T>;
  const SplinePlanes<K, T> planes(task);
  const int count = task.job.grid_columns();
  const int vectors = task.vectors, stride = task.layout.stride;
  const T first = task.grid[0], last = task.grid[count - 1], density = 1 / step;
  const V* xs = task.x;
  Index<T>* spans = task.spans;
  // Two loops, since one would be too long a chain for the processor to overlap.
  V* notes = task.values;  // the first loop's results, in slots that the second overwrites
  for (int v = 0; v < vectors; ++v, notes += stride) {
    const V given = xs[v];
    const V inside = given >= first ? (given < last ? splat(T(1)) : V{}) : V{};
    const V x = inside > T(0) ? given : splat(first);
    Index<T> span = truncated<T>((x - first) * density);
    span = span < count - 2 ? span : Index<T>{} + (count - 2);
    V low = knots(span);
    if (any<T>((x < low) | (x >= knots(span + 1))))
      low = knots(span = search_span(x, knots, count));
    spans[v] = span;
    notes[0] = (x - low) * density;
    notes[1] = given == given ? inside : given;
  }
  notes = task.values;
  for (int v = 0; v < vectors; ++v, notes += stride)
    planes.write(v, spans[v], {notes[0], notes[1], density});
}

// Knots that are nearly even give the span by arithmetic too, so that is tried first.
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
      const Index<T> span = task.spans[v] = truncated<T>(position);
      const V low = span > 0 ? knots(span) : x, high = knots(span + 1);
      const bool missed = any<T>((x < low) | ((x >= high) & (span < last_span)));
      trust += missed ? -1 : 1;
      if (!missed) continue;
    }
    task.spans[v] = search_span(x, knots, count);
  }
}

template <int K, class T>
void spline_features(const FeatureTask<T>& task) {
  using V = Vec<T>;
  const int count = task.job.grid_columns(), last = count - 1;
  const Table<T> knots(task.grid, count, task.inputs);
  const T step = (task.grid[last] - task.grid[0]) / T(last);
  if (task.inputs == 1 && is_even(task.grid, count, step))
    return even_splines<K>(task, knots, step);

  const SplinePlanes<K, T> planes(task);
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
    planes.write(v, span, {task.x[v], window});
  }
}

}  // namespace
}  // namespace kan
