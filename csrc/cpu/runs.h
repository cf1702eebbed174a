// The inner loops for wide layers, with lanes across outputs.
//
// The rows of a tile that fall in one span form a run. They share the weights of their live basis
// functions, so those stay in registers for the whole run, as do the sums of the weight gradient.
// A dense basis has one run. Each kernel serves one input, S of its slots and N vectors of outputs.
#pragma once

#include "sorting.h"

namespace kan {
namespace {

constexpr int kBlockVectors = kRegisters == 32 ? 4 : 2;  // the largest N

constexpr int most_slots(int vectors) { return at_most(10, (kRegisters * 3 / 4) / vectors); }

// A channel or a dot: where its plane lies in a row's features, and its channel in the tile.
struct Pairing {
  size_t plane, channel;
};

template <class T>
struct RunTask {
  const Pairing *spread, *spread_end, *dots, *dots_end;
  Runs runs;
  const T* features;            // this input's, from the first of the S slots
  const unsigned* row_offsets;  // into them
  int first_function;           // the basis function in the first slot, less the span
  int size;                     // of the basis
  int64_t outputs;              // the stride between basis functions' weights
  int last_lanes;               // outputs in the last of the N vectors
  Weights<const T> from;        // at this input and block; `base` only if it has the last slot
  Weights<T> sums;              // likewise, for the gradient before any scale
  Vec<T>* tile;                 // outputs or cotangents, [row][channel][N]
  int channels;
  Vec<T>* partial_dots;  // [row][dot], still to be summed across lanes
  bool fresh_dots;
};

// Each row in turn, with its features. It looks them up ahead, so that no multiply-add waits on
// an address.
template <class T>
struct SortedRows {
  const T* features;
  const unsigned* offsets;
  const uint16_t* next;
  size_t row, offset;

  SortedRows(const RunTask<T>& task, size_t plane)
      : features(task.features + plane),
        offsets(task.row_offsets),
        next(task.runs.rows),
        row(*next),
        offset(offsets[row]) {
    asm("" : "+r"(features));  // or GCC keeps the two parts, and a register for each slot
  }

  KAN_INLINE std::pair<size_t, const T*> take() {
    const std::pair<size_t, const T*> taken{row, features + offset};
    row = *++next;
    offset = offsets[row];
    return taken;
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

// With `Single`, the tile has one channel and the plan at most one dot; their loops compile away.
template <int S, int N, bool Single, class T>
void forward_runs(const RunTask<T>& shared) {
  const RunTask<T> task = shared;  // a copy that no store can alias
  const size_t width = Single ? N : task.channels * N;
  SortedRows<T> rows(task, Single ? task.spread->plane : 0);
  for (int r = 0; r < task.runs.count; ++r) {
    Vec<T> weights[S][N];
    load_weights(task, task.runs.list[r].span, weights);
    const uint16_t* end = task.runs.rows + task.runs.list[r].end;
    do {
      const auto [row, features] = rows.take();
      Vec<T>* y = task.tile + row * width;
      const Pairing* pair = task.spread;
      do {
        Vec<T> sums[N];
        KAN_UNROLL
        for (int n = 0; n < N; ++n) sums[n] = y[n];
        add_edges(features + (Single ? 0 : pair->plane), weights, sums);
        KAN_UNROLL
        for (int n = 0; n < N; ++n) y[n] = sums[n];
        y += N;
      } while (!Single && ++pair != task.spread_end);
    } while (rows.next != end);
  }
}

// The derivatives of a span's splines sum to zero. So with `Differenced`, the first slot's weight
// is taken off the other splines', and that slot drops out.
template <int S, int N, bool Single, bool Differenced, class T>
void dot_runs(const RunTask<T>& shared) {
  const RunTask<T> task = shared;
  const size_t width = Single ? N : task.channels * N,
               count = Single ? 1 : task.dots_end - task.dots;
  SortedRows<T> rows(task, Single ? task.dots->plane : 0);
  for (int r = 0; r < task.runs.count; ++r) {
    Vec<T> weights[S][N];
    load_weights(task, task.runs.list[r].span, weights);
    KAN_UNROLL
    for (int m = Differenced ? 1 : S; m < S; ++m) {
      if (m == S - 1 && task.from.base) break;
      KAN_UNROLL
      for (int n = 0; n < N; ++n) weights[m][n] -= weights[0][n];
    }
    const uint16_t* end = task.runs.rows + task.runs.list[r].end;
    do {
      const auto [row, features] = rows.take();
      const Vec<T>* cotangents = task.tile + row * width;
      Vec<T>* partial = task.partial_dots + row * count;
      const Pairing* pair = task.dots;
      do {
        const size_t plane = Single ? 0 : pair->plane;
        Vec<T> edges[N];
        KAN_UNROLL
        for (int n = 0; n < N; ++n) edges[n] = -Vec<T>{};  // adding to -0 compiles away
        add_edges<Differenced>(features + plane, weights, edges);
        do {
          const Vec<T>* g = cotangents + (Single ? 0 : pair->channel * N);
          Vec<T> sums[2] = {task.fresh_dots ? Vec<T>{} : *partial, -Vec<T>{}};  // short chains
          KAN_UNROLL
          for (int n = 0; n < N; ++n) sums[n / 2 % 2] += edges[n] * g[n];
          *partial++ = sums[0] + sums[1];
        } while (!Single && (++pair)->plane == plane);  // the list ends in a plane that none has
      } while (!Single && pair != task.dots_end);
    } while (rows.next != end);
  }
}

template <int S, int N, bool Single, class T>
void weight_runs(const RunTask<T>& shared) {
  const RunTask<T> task = shared;
  const size_t width = Single ? N : task.channels * N;
  SortedRows<T> rows(task, Single ? task.spread->plane : 0);
  for (int r = 0; r < task.runs.count; ++r) {
    Vec<T> sums[S][N];
    KAN_UNROLL
    for (int m = 0; m < S; ++m) {
      KAN_UNROLL
      for (int n = 0; n < N; ++n) sums[m][n] = Vec<T>{};
    }
    const uint16_t* end = task.runs.rows + task.runs.list[r].end;
    do {
      const auto [row, planes] = rows.take();
      const Vec<T>* cotangents = task.tile + row * width;
      const Pairing* pair = task.spread;
      do {
        const T* features = planes + (Single ? 0 : pair->plane);
        const Vec<T>* channel = cotangents + (Single ? 0 : pair->channel * N);
        Vec<T> g[N];
        KAN_UNROLL
        for (int n = 0; n < N; ++n) g[n] = channel[n];
        KAN_UNROLL
        for (int m = 0; m < S; ++m) {
          const Vec<T> feature = splat(features[m * kLanes<T>]);
          KAN_UNROLL
          for (int n = 0; n < N; ++n) sums[m][n] += feature * g[n];
        }
      } while (!Single && ++pair != task.spread_end);
    } while (rows.next != end);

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
  Kernel forward[2], dots[2], weights[2], differenced_dots[2];  // indexed by `Single`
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
      {dot_runs<S, N, false, N == kBlockVectors, T>, dot_runs<S, N, true, N == kBlockVectors, T>}};
  return kKernels;
}

}  // namespace
}  // namespace kan
