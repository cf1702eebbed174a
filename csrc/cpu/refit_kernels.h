// Least-squares refits of splines, as `kan_fast/backends/protocol.py` specifies them. Arrays are
// contiguous. Threads split the inputs, so results do not depend on how many there are.
#pragma once

#include <cstdint>

namespace kan {

struct MomentsCall {
  int degree;
  int64_t inputs, size, new_size, outputs, count;
  const double* knots;         // (inputs, size + degree + 1)
  const double* coefficients;  // (inputs, size, outputs)
  const double* new_knots;     // (inputs, new_size + degree + 1)
  const double* points;        // (inputs, count), ascending
  const double* masses;        // (inputs, count), or null for ones
  double* band;                // (inputs, new_size, degree + 1)
  double* right;               // (inputs, new_size, outputs)
};

struct SolveCall {
  int64_t inputs, size, width, outputs;
  double pivot_floor;
  const double* band;   // (inputs, size, width)
  const double* right;  // (inputs, size, outputs)
  double* solution;     // (inputs, size, outputs)
};

void spline_moments(const MomentsCall& call, int threads);
void solve_banded(const SolveCall& call, int threads);

}  // namespace kan
