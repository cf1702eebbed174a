// The basis families, as the kernels see them: at any x, a window of `live()` adjacent functions.
//
// `locate` finds x's span and `first` that span's window. `visit` hands its callback an object on
// which `prepare(order)` evaluates a derivative, and `each(use)` calls use(place in window, value).
#pragma once

#include "../common/basis.h"
#include "operands.cuh"

namespace kan::gpu {

struct DeviceMath {
  static KAN_INLINE float exp(float x) { return ::expf(x); }
  static KAN_INLINE double exp(double x) { return ::exp(x); }
  static KAN_INLINE float sqrt(float x) { return ::sqrtf(x); }
  static KAN_INLINE double sqrt(double x) { return ::sqrt(x); }
};

// One thread's values in shared memory. They interleave with its neighbours', so no bank conflicts.
template <class T>
struct Strip {
  T* start;
  int stride;

  KAN_DEVICE T& operator[](int n) const { return start[n * stride]; }
  KAN_DEVICE Strip from(int n) const { return {start + n * stride, stride}; }
};

template <int K, class T>
KAN_DEVICE LocalSplines<K, T, T> splines_in_span(const T* knots, int knot_count, int span, T x) {
  T window[2 * K];
#pragma unroll
  for (int j = 0; j < 2 * K; ++j)
    window[j] = __ldg(knots + min(max(span - K + 1 + j, 0), knot_count - 1));
  return {x, window};
}

// Calls body(std::integral_constant<int, degree>).
template <int Lowest, int Highest, class Body>
KAN_DEVICE void with_degree(int degree, Body body) {
  if (Lowest == Highest || degree == Lowest) {
    body(std::integral_constant<int, Lowest>{});
  } else if constexpr (Lowest < Highest) {
    with_degree<Lowest + 1, Highest>(degree, body);
  }
}

template <int K, class T>
struct SplineWindow {
  LocalSplines<K, T, T> splines;
  int shift;  // near an end of the knots, how far the live splines hang over those that exist
  T values[K + 1];

  KAN_DEVICE void prepare(int order) { splines.evaluate(order, values); }

  // Splines that hang over wrap round as zeros, so each place is visited once.
  template <class Use>
  KAN_DEVICE void each(Use use) const {
#pragma unroll
    for (int j = 0; j <= K; ++j) {
      const int place = j + shift, wrap = place < 0 ? K + 1 : place > K ? -K - 1 : 0;
      use(place + wrap, wrap == 0 ? values[j] : T(0));
    }
  }
};

// A kernel has the registers of its highest degree, so the degrees are split among three kernels.
template <class T, int Lowest, int Highest>
struct Splines {
  static constexpr int kBatch = Highest + 1;  // functions whose weights are loaded together
  static constexpr int kMinBlocks = Highest * sizeof(T) <= 28 ? 2 : 1;

  int run_time_degree, size;

  KAN_INLINE int degree() const { return Lowest == Highest ? Lowest : run_time_degree; }
  KAN_INLINE int live() const { return degree() + 1; }
  KAN_INLINE int scratch_size() const { return 0; }

  KAN_DEVICE int locate(const T* grid, int input, T x) const {
    const T* knots = grid + int64_t(input) * (size + live());
    return find_span<int>(x, size + live(), [&](int at) { return __ldg(knots + at); });
  }

  KAN_DEVICE int first(int span) const { return min(max(span - degree(), 0), size - live()); }

  template <class Use>
  KAN_DEVICE void visit(const T* grid, int input, T x, int span, Strip<T>, Use use) const {
    const T* knots = grid + int64_t(input) * (size + live());
    with_degree<Lowest, Highest>(run_time_degree, [&](auto constant) {
      constexpr int K = decltype(constant)::value;
      SplineWindow<K, T> window{
          splines_in_span<K>(knots, size + K + 1, span, x), span - K - first(span), {}};
      use(window);
    });
  }
};

// Polynomials and Gaussians, whose window does not depend on x.
template <class T>
struct Dense {
  static constexpr int kBatch = 8;
  static constexpr int kMinBlocks = sizeof(T) == 4 ? 2 : 1;

  Kind kind;
  Warp warp;
  int size, start, count;  // the window is all the polynomials, or some of the Gaussians
  T recurrence[(kMaxPolynomials - 1) * 3];

  KAN_INLINE int live() const { return count; }
  KAN_INLINE int scratch_size() const { return count; }
  KAN_DEVICE int locate(const T*, int, T) const { return 0; }
  KAN_DEVICE int first(int) const { return start; }

  struct Window {
    const Dense& basis;
    const T* grid_row;
    T x;
    Strip<T> values;

    KAN_DEVICE void prepare(int order) {
      constexpr int kUsualOrder = 3;  // a short series spares the tests for orders that are absent
      if (order <= kUsualOrder) {
        evaluate<kUsualOrder>(order);
      } else {
        evaluate<kMaxOrder>(order);
      }
    }

    template <int Max>
    KAN_DEVICE void evaluate(int order) {
      const int size = basis.size;
      const auto keep = [&](int m, int n, T value) {
        if (n == order) values[m] = value;
      };
      if (basis.kind == Kind::kPolynomial) {
        const Placement<T> placement(__ldg(grid_row), __ldg(grid_row + 1));
        T u[Max + 1];
        warp_series<Max, T, DeviceMath>(basis.warp, placement(x), order, u);
        const T factor = placement.to_derivative(order);
        polynomial_series<Max, T>(basis.recurrence, size, u, order,
                                  [&](int m, int n, T term) { keep(m, n, term * factor); });
        return;
      }
      const T stretch = T(size - 1) / (__ldg(grid_row + size - 1) - __ldg(grid_row));
#pragma unroll 1
      for (int m = 0; m < basis.count; ++m) {
        const T centre = __ldg(grid_row + basis.start + m);
        gaussian_derivatives<Max, T, DeviceMath>(centre, stretch, x, order,
                                                 [&](int n, T value) { keep(m, n, value); });
      }
    }

    template <class Use>
    KAN_DEVICE void each(Use use) const {
#pragma unroll 2
      for (int m = 0; m < basis.count; ++m) use(m, values[m]);
    }
  };

  template <class Use>
  KAN_DEVICE void visit(const T* grid, int input, T x, int, Strip<T> scratch, Use use) const {
    Window window{*this, grid + int64_t(input) * (kind == Kind::kRbf ? size : 2), x, scratch};
    use(window);
  }
};

// Calls body(basis, whether it is the first part) for the parts of the plan's basis. Only a long
// row of Gaussians has more than one.
template <class T, class Body>
void each_basis_part(const Plan& plan, int size, Body body) {
  if (plan.kind == Kind::kSpline) {
    if (plan.degree < 1 || plan.degree > kMaxDegree || size <= plan.degree)
      throw std::invalid_argument("expected splines of degree 1 to 7 on one interval or more");
    if (plan.degree == 3) return body(Splines<T, 3, 3>{plan.degree, size}, true);
    if (plan.degree <= 5) return body(Splines<T, 1, 5>{plan.degree, size}, true);
    return body(Splines<T, 6, kMaxDegree>{plan.degree, size}, true);
  }
  Dense<T> dense{plan.kind, plan.warp, size, 0, size, {}};
  if (plan.kind == Kind::kRbf) {
    for (; dense.start < size; dense.start += dense.count) {
      dense.count = std::min(size - dense.start, kPassGaussians);
      body(dense, dense.start == 0);
    }
    return;
  }
  if (plan.kind != Kind::kPolynomial || size > kMaxPolynomials ||
      size != int(plan.recurrence.size()) + 1)
    throw std::invalid_argument("expected splines, Gaussians, or up to 64 polynomials");
  T* next = dense.recurrence;
  for (const auto& step : plan.recurrence) next = std::copy(step.begin(), step.end(), next);
  body(dense, true);
}

}  // namespace kan::gpu
