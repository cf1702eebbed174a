#include <algorithm>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <vector>

#include "../common/basis.h"
#include "parallel.h"
#include "refit_kernels.h"

namespace kan {
namespace {

// Points or outputs that are taken at once. Every 64-bit processor can do two, and AVX2 four.
using Pair = double __attribute__((vector_size(16)));
using Quad = double __attribute__((vector_size(32)));
template <class V>
constexpr int kLanes = sizeof(V) / sizeof(double);

// With less arithmetic than this, waking the other threads costs more than it saves.
constexpr int64_t kThreadedWork = 100'000;

template <class V>
KAN_INLINE V load(const double* from) {
  V lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <class V>
KAN_INLINE double lane_sum(V lanes) {
  if constexpr (kLanes<V> == 4) return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
  return lanes[0] + lanes[1];
}

// to[o] += sum over r of multiples[r] * rows[r][o]
template <class V, int Rows>
KAN_INLINE void add_rows(const double (&multiples)[Rows], const double* const (&rows)[Rows],
                         int64_t outputs, double* to) {
  int64_t o = 0;
  for (; o + kLanes<V> <= outputs; o += kLanes<V>) {
    V sum = load<V>(to + o);
    KAN_UNROLL
    for (int r = 0; r < Rows; ++r) sum += multiples[r] * load<V>(rows[r] + o);
    std::memcpy(to + o, &sum, sizeof sum);
  }
  for (; o < outputs; ++o)
    for (int r = 0; r < Rows; ++r) to[o] += multiples[r] * rows[r][o];
}

// The splines that are alive at x, kept for the later points of the same span.
template <int K, class V>
struct Span {
  int64_t first;  // the index of the first spline, which may lie off the knots
  double end;     // where other splines take over
  V window[2 * K];
  LocalSplines<K, double, V> splines;

  KAN_INLINE Span(const double* knots, int count, double x)
      : splines(V{} + x, locate(knots, count, x)) {}

  KAN_INLINE bool inside() const { return splines.seed[0] > 0; }

  KAN_INLINE void evaluate(V x, V (&values)[K + 1]) {
    KAN_UNROLL
    for (int j = 0; j < 2 * K; ++j) splines.offset[j] = window[j] - x;
    splines.evaluate(0, values);
  }

 private:
  KAN_INLINE const decltype(window)& locate(const double* knots, int count, double x) {
    const int span = find_span<int>(x, count, [knots](int j) { return knots[j]; });
    first = span - K;
    end = x < knots[0] ? knots[0] : knots[span + 1];
    if (x >= end) end = std::numeric_limits<double>::infinity();
    KAN_UNROLL
    for (int j = 0; j < 2 * K; ++j)
      window[j] = V{} + knots[std::clamp(span - K + 1 + j, 0, count - 1)];
    return window;
  }
};

// Sums over a run of points that share an old span and a new one. The outputs enter once per run,
// through `cross`, so the cost of a point does not depend on how many there are.
template <int K, class V>
struct RunSums {
  V gram[K + 1][K + 1];   // new spline r times new spline r + j
  V cross[K + 1][K + 1];  // new spline r times old spline j

  template <bool kFirst>
  KAN_INLINE void add(Span<K, V>& old_span, Span<K, V>& new_span, V x, V mass) {
    V old_values[K + 1], new_values[K + 1];
    old_span.evaluate(x, old_values);
    new_span.evaluate(x, new_values);
    KAN_UNROLL
    for (int r = 0; r <= K; ++r) {
      const V weighted = mass * new_values[r];
      KAN_UNROLL
      for (int j = 0; j <= K; ++j) {
        cross[r][j] = kFirst ? weighted * old_values[j] : cross[r][j] + weighted * old_values[j];
        if (r + j > K) continue;
        const V product = weighted * new_values[r + j];
        gram[r][j] = kFirst ? product : gram[r][j] + product;
      }
    }
  }

  KAN_INLINE RunSums(Span<K, V>& old_span, Span<K, V>& new_span, const double* points,
                     const double* masses, int64_t start, int64_t stop) {
    // The first step takes the odd points. Its spare lanes repeat one of them, with no mass.
    const int odd = int((stop - start - 1) % kLanes<V>) + 1;
    V x{}, mass{};
    KAN_UNROLL
    for (int lane = 0; lane < kLanes<V>; ++lane) {
      x[lane] = points[start + std::min(lane, odd - 1)];
      mass[lane] = lane >= odd ? 0 : masses ? masses[start + lane] : 1;
    }
    add<true>(old_span, new_span, x, mass);
    for (int64_t p = start + odd; p < stop; p += kLanes<V>)
      add<false>(old_span, new_span, load<V>(points + p), masses ? load<V>(masses + p) : V{} + 1);
  }
};

template <int K, class V>
KAN_INLINE void input_moments(const MomentsCall& call, int64_t input) {
  const int64_t size = call.size, new_size = call.new_size, outputs = call.outputs;
  const int knot_count = int(size) + K + 1, new_knot_count = int(new_size) + K + 1;
  const double* knots = call.knots + input * knot_count;
  const double* new_knots = call.new_knots + input * new_knot_count;
  const double* coefficients = call.coefficients + input * size * outputs;
  const double* points = call.points + input * call.count;
  const double* masses = call.masses ? call.masses + input * call.count : nullptr;
  double* band = call.band + input * new_size * (K + 1);
  double* right = call.right + input * new_size * outputs;
  std::fill_n(band, new_size * (K + 1), 0.0);
  std::fill_n(right, new_size * outputs, 0.0);

  for (int64_t start = 0, stop; start < call.count; start = stop) {
    Span<K, V> old_span(knots, knot_count, points[start]);
    Span<K, V> new_span(new_knots, new_knot_count, points[start]);
    const double end = std::min(old_span.end, new_span.end);
    for (stop = start + 1; stop + 16 < call.count && points[stop + 16] < end;) stop += 17;
    while (stop < call.count && points[stop] < end) ++stop;
    if (!new_span.inside()) continue;
    const RunSums<K, V> sums(old_span, new_span, points, masses, start, stop);

    const double* rows[K + 1];
    bool exists[K + 1];
    KAN_UNROLL
    for (int j = 0; j <= K; ++j) {
      const int64_t m = old_span.first + j;
      exists[j] = m >= 0 && m < size;
      rows[j] = coefficients + (exists[j] ? m : 0) * outputs;
    }
    KAN_UNROLL
    for (int r = 0; r <= K; ++r) {
      const int64_t m = new_span.first + r;
      if (m < 0 || m >= new_size) continue;
      double multiples[K + 1];
      KAN_UNROLL
      for (int j = 0; j <= K; ++j) {
        multiples[j] = exists[j] ? lane_sum(sums.cross[r][j]) : 0;
        if (r + j <= K && m + j < new_size) band[m * (K + 1) + j] += lane_sum(sums.gram[r][j]);
      }
      if (old_span.inside()) add_rows<V>(multiples, rows, outputs, right + m * outputs);
    }
  }
}

#ifdef __x86_64__
template <int K>
__attribute__((target("avx2,fma"))) void input_moments_avx2(const MomentsCall& call,
                                                            int64_t input) {
  input_moments<K, Quad>(call, input);
}
#endif

// Rows off either end of the system are taken as zero multiples of a row that exists.
template <int K>
void input_solve(const SolveCall& call, int64_t input) {
  const int64_t size = call.size, outputs = call.outputs;
  const double* band = call.band + input * size * (K + 1);
  const double* right = call.right + input * size * outputs;
  double* solution = call.solution + input * size * outputs;
  // Row m ends up as 1 / D[m], then column m of L under the diagonal.
  std::vector<double> factors((size + K) * (K + 1));
  std::copy_n(band, size * (K + 1), factors.begin());
  std::copy_n(right, size * outputs, solution);
  double multiples[K];
  const double* rows[K];

  for (int64_t m = 0; m < size; ++m) {
    double* row = &factors[m * (K + 1)];
    row[0] = row[0] > call.pivot_floor * band[m * (K + 1)] ? 1 / row[0] : 0;
    for (int j = 1; j <= K; ++j) {
      const double multiple = row[j] * row[0];
      for (int l = j; l <= K; ++l) row[j * (K + 1) + l - j] -= multiple * row[l];
      row[j] = multiple;
      multiples[j - 1] = m >= j ? -factors[(m - j) * (K + 1) + j] : 0;
      rows[j - 1] = m >= j ? solution + (m - j) * outputs : right;
    }
    add_rows<Pair>(multiples, rows, outputs, solution + m * outputs);
  }
  for (int64_t m = size - 1; m >= 0; --m) {
    const double* row = &factors[m * (K + 1)];
    for (int64_t o = 0; o < outputs; ++o) solution[m * outputs + o] *= row[0];
    for (int j = 1; j <= K; ++j) {
      multiples[j - 1] = m + j < size ? -row[j] : 0;
      rows[j - 1] = m + j < size ? solution + (m + j) * outputs : right;
    }
    add_rows<Pair>(multiples, rows, outputs, solution + m * outputs);
  }
}

// Calls work(degree as a constant, input) for each input.
template <int K = 1, class Work>
void for_each_input(int64_t degree, int64_t inputs, int64_t cost, int threads, Work work) {
  if constexpr (K > kMaxDegree) {
    throw std::invalid_argument("the refit kernels take degrees from 1 to 7");
  } else if (degree == K) {
    parallel_for(inputs, inputs * cost < kThreadedWork ? 1 : threads,
                 [&](int64_t input) { work(std::integral_constant<int, K>{}, input); });
  } else {
    for_each_input<K + 1>(degree, inputs, cost, threads, work);
  }
}

void check_size(int64_t size) {
  if (size < 1 || size > std::numeric_limits<int>::max() / 2)
    throw std::invalid_argument("the refit kernels take from 1 to 2^30 splines");
}

}  // namespace

void spline_moments(const MomentsCall& call, int threads) {
  check_size(call.size);
  check_size(call.new_size);
  const int64_t runs = call.size + call.new_size;
  const int64_t cost = (call.degree + 1) * (4 * call.count + runs * call.outputs);
  for_each_input(call.degree, call.inputs, cost, threads, [&](auto degree, int64_t input) {
    constexpr int K = decltype(degree)::value;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      return input_moments_avx2<K>(call, input);
#endif
    input_moments<K, Pair>(call, input);
  });
}

void solve_banded(const SolveCall& call, int threads) {
  check_size(call.size);
  const int64_t cost = call.size * call.width * call.outputs;
  for_each_input(call.width - 1, call.inputs, cost, threads, [&](auto degree, int64_t input) {
    input_solve<decltype(degree)::value>(call, input);
  });
}

}  // namespace kan
