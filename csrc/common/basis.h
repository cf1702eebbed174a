// Span search and basis recurrences, shared by the CPU and CUDA kernels.
//
// `V` is a scalar or a vector of them, `T` that scalar, and `Math` supplies `exp` (of arguments at
// or below zero) and `sqrt` for `V`. A series holds Taylor coefficients, f^(n)(x) / n!, for n up to
// `order`; `Max` bounds the order at compile time, so that a GPU can keep the series in registers.
#pragma once

#include "family.h"

#ifdef __CUDACC__
#define KAN_INLINE __host__ __device__ __forceinline__
#define KAN_UNROLL _Pragma("unroll")
#define KAN_UNROLL_SERIES _Pragma("unroll")
#else
#define KAN_INLINE inline __attribute__((always_inline))
#define KAN_UNROLL _Pragma("GCC unroll 32")
#define KAN_UNROLL_SERIES
#endif

namespace kan {
namespace {  // a copy per translation unit, since each is compiled for its own instruction set

KAN_INLINE constexpr double inverse_factorial(int n) {
  double inverse = 1;
  for (; n > 1; --n) inverse /= n;
  return inverse;
}

// The last span whose left knot is at or below x; span 0 if there is none, or if x is NaN.
template <class Index, class V, class KnotAt>
KAN_INLINE Index find_span(V x, int knots, KnotAt knot_at) {
  Index span{};
  for (int count = knots - 1; count > 1; count -= count / 2) {
    const Index probe = span + count / 2;
    span = knot_at(probe) <= x ? probe : span;
  }
  return span;
}

// The K + 1 splines of degree K that are alive in one span, numbered from span - K.
template <int K, class T, class V>
struct LocalSplines {
  V offset[2 * K];                   // knot minus x, from knot span - K + 1 on
  V inverse_width[K * (K + 1) / 2];  // Cox-de Boor's denominators, level by level
  V seed;                            // one inside the knots, zero outside, NaN for NaN
  T per_unit = 1;                    // of x, in the measure that the offsets use

  // window[j] is knot span - K + 1 + j, its index clamped to the knots that exist.
  KAN_INLINE LocalSplines(V x, const V (&window)[2 * K]) {
    const V zero{}, one = zero + T(1);
    const V low = window[K - 1], high = window[K];
    // Each test picks on its own: a conjunction of vector masks compiles badly.
    const V inside = x >= low ? (x < high ? one : zero) : zero;
    seed = x == x ? inside : x;
    x = inside > zero ? x : low;
    const V least = high > low ? zero : one;  // only a point outside can have an empty span
    KAN_UNROLL
    for (int j = 0; j < 2 * K; ++j) offset[j] = window[j] - x;
    KAN_UNROLL
    for (int level = 1; level <= K; ++level) {
      KAN_UNROLL
      for (int r = 0; r < level; ++r)
        inverse_width[level * (level - 1) / 2 + r] =
            one / (window[K + r] - window[K + r - level] + least);
    }
  }

  // On even knots, `density` to the unit, at `position` from 0 to 1 across the span. The
  // denominators are then constants, and their product goes into the seed.
  KAN_INLINE LocalSplines(V position, V inside, T density) : per_unit(density) {
    KAN_UNROLL
    for (int j = 0; j < 2 * K; ++j) offset[j] = T(j + 1 - K) - position;
    KAN_UNROLL
    for (V& inverse : inverse_width) inverse = V{} + T(1);
    constexpr T kShare = T(inverse_factorial(K));
    seed = inside * kShare;
  }

  // The last `order` levels of the recursion differentiate instead of blending.
  KAN_INLINE void evaluate(int order, V (&values)[K + 1]) const {
    values[0] = order <= K ? seed : seed * T(0);
    KAN_UNROLL
    for (int level = 1; level <= K; ++level) {
      const V* inverse = inverse_width + level * (level - 1) / 2;
      V carried{};
      if (level > K - order) {
        KAN_UNROLL
        for (int r = 0; r < level; ++r) {
          const V share = values[r] * inverse[r] * (T(level) * per_unit);
          values[r] = carried - share;
          carried = share;
        }
      } else {
        KAN_UNROLL
        for (int r = 0; r < level; ++r) {
          const V share = values[r] * inverse[r];
          values[r] = carried + offset[K + r] * share;
          carried = -offset[K + r - level] * share;
        }
      }
      values[level] = carried;
    }
  }
};

template <class V>
KAN_INLINE V magnitude(V x) {
  return x < V{} ? -x : x;
}

// Keeps NaN.
template <class T, class V>
KAN_INLINE V clamp_magnitude(V x, T bound) {
  const V limit = V{} + bound;
  return x > limit ? limit : (x < -limit ? -limit : x);
}

// The series of sigmoid(x). Past the first, each term carries the factor exp(-|x|), so it
// vanishes exactly for huge x.
template <int Max, class T, class Math, class V>
KAN_INLINE void sigmoid_series(V x, int order, V (&series)[Max + 1]) {
  const V decay = Math::exp(-magnitude(x));
  const V larger = T(1) / (T(1) + decay), smaller = decay * larger;
  series[0] = x < V{} ? smaller : larger;
  if constexpr (Max > 0) series[1] = smaller * larger;
  KAN_UNROLL_SERIES
  for (int n = 1; n < Max; ++n) {  // sigmoid' = sigmoid - sigmoid^2
    if (n >= order) break;
    V sum = (T(1) - T(2) * series[0]) * series[n];
    KAN_UNROLL_SERIES
    for (int j = 1; j < n; ++j) sum -= series[j] * series[n - j];
    series[n + 1] = sum * (T(1) / T(n + 1));
  }
}

// Calls emit(n, n-th derivative) for n = 0..order.
template <int Max, class T, class Math, class V, class Emit>
KAN_INLINE void activation_derivatives(Activation activation, V x, int order, Emit emit) {
  if (activation == Activation::kIdentity) {
    KAN_UNROLL_SERIES
    for (int n = 0; n <= Max; ++n) {
      if (n > order) break;
      emit(n, n == 0 ? x : V{} + T(n == 1));
    }
    return;
  }
  V sigmoid[Max + 1];
  sigmoid_series<Max, T, Math>(x, order, sigmoid);
  emit(0, x * sigmoid[0]);
  T factorial = 1;
  KAN_UNROLL_SERIES
  for (int n = 1; n <= Max; ++n) {
    if (n > order) break;
    factorial *= T(n);
    emit(n, factorial * (x * sigmoid[n] + sigmoid[n - 1]));
  }
}

// Maps x from (low, high) to s in (-1, 1).
template <class T>
struct Placement {
  T middle, stretch;

  KAN_INLINE Placement(T low, T high) : middle((low + high) / T(2)), stretch(T(2) / (high - low)) {}

  template <class V>
  KAN_INLINE V operator()(V x) const {
    return (x - middle) * stretch;
  }

  // What turns term `order` of a series in s into that derivative in x.
  KAN_INLINE T to_derivative(int order) const {
    T factor = 1;
    for (int n = 1; n <= order; ++n) factor *= T(n) * stretch;
    return factor;
  }
};

template <int Max, class T, class Math, class V>
KAN_INLINE void warp_series(Warp warp, V s, int order, V (&u)[Max + 1]) {
  if (warp == Warp::kTanh) {  // tanh(s) = 2 sigmoid(2 s) - 1
    sigmoid_series<Max, T, Math>(s + s, order, u);
    u[0] = T(2) * u[0] - T(1);
    T power = 2;
    KAN_UNROLL_SERIES
    for (int n = 1; n <= Max; ++n) {
      if (n > order) break;
      u[n] *= (power *= T(2));
    }
  } else if (warp == Warp::kAlgebraic) {  // s / sqrt(1 + s^2), from the series of its slope
    s = clamp_magnitude(s, T(1e9));
    const V inverse = T(1) / (T(1) + s * s), root = Math::sqrt(inverse);
    V earlier{}, slope = inverse * root;
    u[0] = s * root;
    KAN_UNROLL_SERIES
    for (int n = 1; n <= Max; ++n) {
      if (n > order) break;
      u[n] = slope * (T(1) / T(n));
      const V next = (T(2 * n + 1) * s * slope + T(n + 1) * earlier) * inverse * (T(-1) / T(n));
      earlier = slope;
      slope = next;
    }
  } else {
    KAN_UNROLL_SERIES
    for (int n = 0; n <= Max; ++n) {
      if (n > order) break;
      u[n] = n == 0 ? s : V{} + T(n == 1);
    }
  }
}

// Calls emit(m, n, term n of polynomial m's series) for m < size and n = 0..order, given the
// warp's.
template <int Max, class T, class V, class R, class Emit>
KAN_INLINE void polynomial_series(const R* recurrence,  // (size - 1, 3)
                                  int size, const V (&u)[Max + 1], int order, Emit emit) {
  V previous[Max + 1], current[Max + 1];
  KAN_UNROLL_SERIES
  for (int n = 0; n <= Max; ++n) {
    if (n > order) break;
    previous[n] = V{};
    current[n] = V{} + T(n == 0);
    emit(0, n, current[n]);
  }
  for (int m = 1; m < size; ++m, recurrence += 3) {
    const T a = T(recurrence[0]), b = T(recurrence[1]), c = T(recurrence[2]);
    const V factor = a * u[0] + b;
    KAN_UNROLL_SERIES
    for (int n = Max; n >= 0; --n) {  // downward, so that the lower terms are still the old ones
      if (n > order) continue;
      V carried = -V{};  // adding to -0 compiles away
      KAN_UNROLL_SERIES
      for (int j = 1; j <= n; ++j) carried += u[j] * current[n - j];
      const V next = factor * current[n] + (n ? a * carried - c * previous[n] : -c * previous[n]);
      previous[n] = current[n];
      current[n] = next;
      emit(m, n, next);
    }
  }
}

// Calls emit(n, n-th derivative of exp(-z^2)), z = (x - centre) * stretch, for n = 0..order.
template <int Max, class T, class Math, class V, class Emit>
KAN_INLINE void gaussian_derivatives(T centre, T stretch, V x, int order, Emit emit) {
  const V z = clamp_magnitude((x - centre) * stretch, T(40));
  V previous{}, current = Math::exp(-z * z);
  emit(0, current);
  KAN_UNROLL_SERIES
  for (int n = 0; n < Max; ++n) {  // Hermite's recurrence
    if (n >= order) break;
    const V next = T(-2) * stretch * (z * current + T(n) * stretch * previous);
    previous = current;
    current = next;
    emit(n + 1, current);
  }
}

}  // namespace
}  // namespace kan
