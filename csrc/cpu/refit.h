// Adds `spline_moments` and `solve_banded` to the extension module.
#pragma once

#include <pybind11/pybind11.h>

namespace kan {

void bind_refit(pybind11::module_& module);

}  // namespace kan
