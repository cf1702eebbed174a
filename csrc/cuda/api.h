// What the CUDA back end offers: addresses, sizes and a stream. It needs no CUDA or torch header.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "plan.h"

namespace kan::gpu {

using Address = uintptr_t;  // of a contiguous tensor on the device; 0 stands for none

// Where a call's launches go.
struct Queue {
  int device;
  Address stream;
};

// Gives device memory that stays valid for everything queued during the call.
using Allocate = std::function<Address(int64_t bytes)>;

struct Call {
  Queue queue;
  bool is_double;
  int64_t rows;
  int inputs, size, outputs;
  Address grid;                     // (inputs, *)
  Address coefficients;             // (inputs, size, outputs)
  Address scale, base;              // (inputs, outputs)
  std::vector<Address> points;      // (rows, inputs)
  std::vector<Address> cotangents;  // (rows, outputs)
};

// Why this machine's driver, or one of its devices, cannot run the kernels; empty if it can.
std::string driver_problem();
std::string device_problem(int device);

// `results` are in the order that `Backend.run` returns them.
void run(const Plan& plan, const Call& call, const std::vector<Address>& results,
         const Allocate& allocate);

void point_gradients(const Plan& plan, const Call& call,
                     Address result,  // (rows, all weights), with this stride
                     int64_t row_stride);

// The two steps of a spline refit, in float64, as `kan_fast/backends/protocol.py` specifies them.
struct Moments {
  int degree, inputs, size, new_size, outputs;
  int chunks;  // each spline's points are shared out among this many results, which add up
  int64_t count;
  const double* knots;         // (inputs, size + degree + 1)
  const double* coefficients;  // (inputs, size, outputs)
  const double* new_knots;     // (inputs, new_size + degree + 1)
  const double* points;        // (inputs, count)
  const double* masses;        // (inputs, count), or null
  double* band;                // (chunks, inputs, new_size, degree + 1)
  double* right;               // (chunks, inputs, new_size, outputs)
};

struct BandedSystems {
  int inputs, size, width, outputs;
  double pivot_floor;
  const double* band;   // (inputs, size, width)
  const double* right;  // (inputs, size, outputs)
  double* factors;      // scratch, shaped as the band
  double* solution;     // (inputs, size, outputs)
};

void spline_moments(const Queue& queue, const Moments& moments);
void solve_banded(const Queue& queue, const BandedSystems& systems);

}  // namespace kan::gpu
