// The inner loops for wide layers, with lanes across outputs.
//
// The rows of a tile that fall in one span form a run. They share the weights of their live basis
// functions, so those stay in registers for the whole run, as do the sums of the weight gradient.
// A dense basis has one run. Each kernel serves one input, S of its slots and N vectors of outputs.
#pragma once

#include "simd.h"

namespace kan {
namespace {

constexpr int kBlockVectors = kRegisters == 32 ? 4 : 2;  // the largest N

constexpr int most_slots(int vectors) { return at_most(10, (kRegisters * 3 / 4) / vectors); }

// Runs are linked lists, which take one pass to build where a sort takes two.
struct Runs {
  struct Run {
    int span, first_row;
  };
  Run* list;
  int count;
  int16_t* next_row;  // negative at the end of a run
};

// `heads` has an entry per span, negative before and after.
template <class Span>
void link_runs(const Span* span_of_row, int rows, int spans, int16_t* heads, Runs& runs) {
  int16_t* next = runs.next_row;
  int count = 0;
  if (spans == 1) {
    for (int row = 0; row < rows; ++row) next[row] = int16_t(row + 1);
    next[rows - 1] = -1;
    runs.list[count++] = {0, 0};
  } else {
    for (int row = rows - 1; row >= 0; --row) {
      int16_t& head = heads[span_of_row[row]];
      next[row] = head;
      head = int16_t(row);
    }
    const bool by_span = spans <= rows;  // whichever walk is shorter finds every head
    for (int n = 0; n < (by_span ? spans : rows); ++n) {
      const int span = by_span ? n : int(span_of_row[n]);
      runs.list[count] = {span, heads[span]};
      count += heads[span] >= 0;
      heads[span] = -1;
    }
  }
  runs.count = count;
}

template <class T>
struct RunTask {
  const Plan& plan;
  Runs runs;
  const T* features;      // this input's, from the first of the S slots
  int plane_stride;       // in scalars, as is the next
  int vector_stride;      // from one vector of rows to the next
  int first_function;     // the basis function in the first slot, less the span
  int size;               // of the basis
  int64_t outputs;        // the stride between basis functions' weights
  int last_lanes;         // outputs in the last of the N vectors
  Weights<const T> from;  // at this input and block; `base` only if it has the last slot
  Weights<T> sums;        // likewise, for the gradient before any scale
  Vec<T>* tile;           // outputs or cotangents, [row][channel][N]
  int channels;
  Vec<T>* partial_dots;  // [row][dot], still to be summed across lanes
  bool fresh_dots;
  const T* upcoming;  // a cache line per row, `upcoming_stride` apart, to fetch meanwhile
  int64_t upcoming_stride;

  KAN_INLINE int after(int row) const {
    __builtin_prefetch(upcoming + row * upcoming_stride, 0, 2);
    return runs.next_row[row];
  }

  KAN_INLINE const T* features_of(unsigned row) const {
    return features + (row / kLanes<T>)*size_t(vector_stride) + row % kLanes<T>;
  }
};

template <int N, class T>
KAN_INLINE void load_block(const T* from, int last_lanes, Vec<T> (&to)[N]) {
  KAN_UNROLL
  for (int n = 0; n < N; ++n)
    to[n] = n < N - 1 ? load(from + n * kLanes<T>) : load(from + n * kLanes<T>, last_lanes);
}

template <int N, class T>
KAN_INLINE void add_to_block(T* to, int last_lanes, const Vec<T> (&values)[N]) {
  Vec<T> earlier[N];
  load_block(to, last_lanes, earlier);
  KAN_UNROLL
  for (int n = 0; n < N - 1; ++n) store(to + n * kLanes<T>, earlier[n] + values[n]);
  store(to + (N - 1) * kLanes<T>, earlier[N - 1] + values[N - 1], last_lanes);
}

template <int S, int N, class T>
KAN_INLINE void load_weights(const RunTask<T>& task, int span, Vec<T> (&weights)[S][N]) {
  Vec<T> scale[N];
  KAN_UNROLL
  for (int n = 0; n < N; ++n) scale[n] = splat(T(1));
  if (task.from.scale) load_block(task.from.scale, task.last_lanes, scale);
  KAN_UNROLL
  for (int m = 0; m < S; ++m) {
    if (m == S - 1 && task.from.base) {
      load_block(task.from.base, task.last_lanes, weights[m]);
      break;
    }
    // Past either end of the basis a spline counts as zero.
    alignas(64) static constexpr T kZeros[N * kLanes<T>] = {};
    const int function = span + task.first_function + m;
    const bool exists = unsigned(function) < unsigned(task.size);
    load_block(exists ? task.from.coefficients + function * task.outputs : kZeros, task.last_lanes,
               weights[m]);
    KAN_UNROLL
    for (int n = 0; n < N; ++n) weights[m][n] *= scale[n];
  }
}

// sums += the slots' weights, each times its feature.
template <int First = 0, int S, int N, class T>
KAN_INLINE void add_edges(const T* features, const Vec<T> (&weights)[S][N], Vec<T> (&sums)[N]) {
  KAN_UNROLL
  for (int m = First; m < S; ++m) {
    const Vec<T> feature = splat(features[m * kLanes<T>]);
    KAN_UNROLL
    for (int n = 0; n < N; ++n) sums[n] += feature * weights[m][n];
  }
}

// With `Single`, the plan has one channel or one dot, and the loop over them compiles away.
template <int S, int N, bool Single, class T>
void forward_runs(const RunTask<T>& shared) {
  const RunTask<T> task = shared;  // a copy that no store can alias
  const Plan::Channel* channels = task.plan.channels.data();
  const int count = Single ? 1 : task.channels;
  const int only_plane = channels[0].plane * task.plane_stride;
  for (int r = 0; r < task.runs.count; ++r) {
    Vec<T> weights[S][N];
    load_weights(task, task.runs.list[r].span, weights);
    int row = task.runs.list[r].first_row;
    do {
      const T* features = task.features_of(row);
      Vec<T>* y = task.tile + size_t(row) * count * N;
      row = task.after(row);
      for (int c = 0; c < count; ++c, y += N) {
        Vec<T> sums[N];
        KAN_UNROLL
        for (int n = 0; n < N; ++n) sums[n] = y[n];
        add_edges(features + (Single ? only_plane : channels[c].plane * task.plane_stride), weights,
                  sums);
        KAN_UNROLL
        for (int n = 0; n < N; ++n) y[n] = sums[n];
      }
    } while (row >= 0);
  }
}

// The derivatives of a span's splines sum to zero. So with `Differenced`, the first slot's weight
// is taken off the other splines', and that slot drops out.
template <int S, int N, bool Single, bool Differenced, class T>
void dot_runs(const RunTask<T>& shared) {
  const RunTask<T> task = shared;
  const Plan::Dot* dots = task.plan.dots.data();
  const int* plane_of_order = task.plan.plane_of_order.data();
  const int count = Single ? 1 : int(task.plan.dots.size());
  const Plan::Dot only = dots[0];
  const int only_plane = plane_of_order[only.order] * task.plane_stride;
  for (int r = 0; r < task.runs.count; ++r) {
    Vec<T> weights[S][N];
    load_weights(task, task.runs.list[r].span, weights);
    KAN_UNROLL
    for (int m = Differenced ? 1 : S; m < S; ++m) {
      if (m == S - 1 && task.from.base) break;
      KAN_UNROLL
      for (int n = 0; n < N; ++n) weights[m][n] -= weights[0][n];
    }
    int row = task.runs.list[r].first_row;
    do {
      const T* features = task.features_of(row);
      const Vec<T>* cotangents = task.tile + size_t(row) * task.channels * N;
      Vec<T>* partial = task.partial_dots + size_t(row) * count;
      row = task.runs.next_row[row];
      for (int d = 0; d < count;) {
        const int order = dots[d].order;
        Vec<T> edges[N];
        KAN_UNROLL
        for (int n = 0; n < N; ++n) edges[n] = -Vec<T>{};  // adding to -0 compiles away
        add_edges<Differenced>(
            features + (Single ? only_plane : plane_of_order[order] * task.plane_stride), weights,
            edges);
        do {
          const Vec<T>* g = cotangents + (Single ? only : dots[d]).channel * N;
          Vec<T> sums[2] = {-Vec<T>{}, -Vec<T>{}};  // two short chains
          KAN_UNROLL
          for (int n = 0; n < N; ++n) sums[n % 2] += edges[n] * g[n];
          if (!task.fresh_dots) sums[1] += partial[d];
          partial[d] = sums[0] + sums[1];
        } while (++d < count && dots[d].order == order);
      }
    } while (row >= 0);
  }
}

template <int S, int N, bool Single, class T>
void weight_runs(const RunTask<T>& shared) {
  const RunTask<T> task = shared;
  const Plan::Channel* channels = task.plan.channels.data();
  const int count = Single ? 1 : int(task.plan.channels.size());
  const Plan::Channel only = channels[0];
  for (int r = 0; r < task.runs.count; ++r) {
    Vec<T> sums[S][N];
    KAN_UNROLL
    for (int m = 0; m < S; ++m) {
      KAN_UNROLL
      for (int n = 0; n < N; ++n) sums[m][n] = Vec<T>{};
    }
    int row = task.runs.list[r].first_row;
    do {
      const T* planes = task.features_of(row);
      const Vec<T>* cotangents = task.tile + size_t(row) * task.channels * N;
      row = task.after(row);
      int c = 0;
      do {
        const Plan::Channel& channel = Single ? only : channels[c];
        const T* features = planes + channel.plane * task.plane_stride;
        Vec<T> g[N];
        KAN_UNROLL
        for (int n = 0; n < N; ++n) g[n] = cotangents[channel.number * N + n];
        KAN_UNROLL
        for (int m = 0; m < S; ++m) {
          const Vec<T> feature = splat(features[m * kLanes<T>]);
          KAN_UNROLL
          for (int n = 0; n < N; ++n) sums[m][n] += feature * g[n];
        }
      } while (++c < count);
    } while (row >= 0);

    KAN_UNROLL
    for (int m = 0; m < S; ++m) {
      const int function = task.runs.list[r].span + task.first_function + m;
      if (m == S - 1 && task.sums.base) add_to_block(task.sums.base, task.last_lanes, sums[m]);
      else if (unsigned(function) < unsigned(task.size))
        add_to_block(task.sums.coefficients + function * task.outputs, task.last_lanes, sums[m]);
    }
  }
}

template <class T>
struct RunKernels {
  using Kernel = void (*)(const RunTask<T>&);
  Kernel forward[2], dots[2], weights[2];  // indexed by `Single`
  Kernel differenced_dot;
};

template <class T, int S = 1, int N = 1>
const RunKernels<T>& run_kernels(int slots, int vectors) {
  if constexpr (N < kBlockVectors && S == 1)
    if (vectors > N) return run_kernels<T, S, N + 1>(slots, vectors);
  if constexpr (S < most_slots(N))
    if (slots > S) return run_kernels<T, S + 1, N>(slots, vectors);
  static constexpr RunKernels<T> kKernels{
      {forward_runs<S, N, false, T>, forward_runs<S, N, true, T>},
      {dot_runs<S, N, false, false, T>, dot_runs<S, N, true, false, T>},
      {weight_runs<S, N, false, T>, weight_runs<S, N, true, T>},
      dot_runs<S, N, true, N == kBlockVectors, T>};
  return kKernels;
}

}  // namespace
}  // namespace kan
