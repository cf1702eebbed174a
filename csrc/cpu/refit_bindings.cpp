// Python passes sizes and the addresses of tensors that it has checked and allocated.
#include "refit.h"
#include "refit_kernels.h"

namespace kan {
namespace {

double* doubles(uintptr_t address) { return reinterpret_cast<double*>(address); }

}  // namespace

void bind_refit(pybind11::module_& module) {
  using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;
  module.def(
      "spline_moments",
      [](int degree, int64_t inputs, int64_t size, int64_t new_size, int64_t outputs, int64_t count,
         uintptr_t knots, uintptr_t coefficients, uintptr_t new_knots, uintptr_t points,
         uintptr_t masses, uintptr_t band, uintptr_t right, int threads) {
        spline_moments({degree, inputs, size, new_size, outputs, count, doubles(knots),
                        doubles(coefficients), doubles(new_knots), doubles(points), doubles(masses),
                        doubles(band), doubles(right)},
                       threads);
      },
      WithoutGil());
  module.def(
      "solve_banded",
      [](int64_t inputs, int64_t size, int64_t width, int64_t outputs, double pivot_floor,
         uintptr_t band, uintptr_t right, uintptr_t solution, int threads) {
        solve_banded({inputs, size, width, outputs, pivot_floor, doubles(band), doubles(right),
                      doubles(solution)},
                     threads);
      },
      WithoutGil());
}

}  // namespace kan
