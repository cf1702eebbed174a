// A plan from `kan_fast/backends/plan.py`, laid out for the kernels, and one call of it.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

#include "../common/family.h"

namespace kan {

constexpr int kMaxOrder = 16;

struct Term {
  int channel;
  int order;
  std::vector<int> factors;
  double multiple;
  int dot = 0;  // for a term of `inputs`, its entry in `Plan::dots`

  bool is_bare() const { return factors.empty() && multiple == 1; }
};

struct Family {
  Kind kind;
  int degree;
  std::vector<double> recurrence;  // (degree, 3)
  Warp warp;
  double frequency;
};

// A plane holds, for each row, one number per live basis function and one for the base term.
// There is a plane for each derivative order in use, then one for each channel that mixes them.
struct Plan {
  struct Channel {
    int number;
    int plane;
    int first_term, end_term;  // in `spread`
  };
  struct Dot {  // the sum over outputs of cotangent[channel] * phi^(order)
    int order, channel;
  };
  struct Plane {
    std::vector<Term> terms;  // of `spread`
    int first_dot = 0, end_dot = 0;
  };

  Plan(Family family, Activation activation, std::vector<Term> outputs,
       std::vector<std::vector<Term>> inputs, std::vector<Term> weights);

  Family family;
  std::tuple<std::vector<float>, std::vector<double>> recurrences;  // the family's, in each type
  Activation activation;
  bool forward;
  std::vector<Term> spread;  // the terms of the outputs or of the weight gradient, by channel
  std::vector<Channel> channels;
  std::vector<std::vector<Term>> inputs;
  std::vector<Dot> dots;                          // by order
  std::vector<int> orders;                        // ascending; orders[n] has plane n
  std::array<int, kMaxOrder + 1> plane_of_order;  // -1 for an order that is not in use
  std::vector<Plane> users;                       // of each order's plane
  int planes;
  int points = 1, cotangents = 0;  // how many the terms refer to

  bool has_base() const { return activation != Activation::kNone; }
  bool wants_weights() const { return !forward && !spread.empty(); }
};

template <class T>
struct Weights {
  T* coefficients;  // (inputs, size, outputs)
  T* scale;         // (inputs, outputs), or null
  T* base;          // (inputs, outputs), or null

  // From one edge on; `edge` and `coefficient` are its offsets in the two shapes.
  Weights from(int64_t edge, int64_t coefficient) const {
    return {coefficients ? coefficients + coefficient : nullptr, scale ? scale + edge : nullptr,
            base ? base + edge : nullptr};
  }
};

// Every array is contiguous.
template <class T>
struct Job {
  const Plan& plan;
  int64_t rows, inputs, outputs;
  int size;
  int threads;
  const T* grid;  // (inputs, grid_columns())
  Weights<const T> weights;
  std::vector<const T*> points;      // each (rows, inputs)
  std::vector<const T*> cotangents;  // each (rows, outputs)
  std::vector<T*> results;           // (rows, outputs) per channel, or (rows, inputs) per `inputs`
  Weights<T> gradients;
  int64_t row_stride;  // if not zero, `gradients` are the first of one set per row, this far apart

  bool is(Kind kind) const { return plan.family.kind == kind; }
  template <class U>
  Weights<U> at(const Weights<U>& all, int64_t input, int64_t output) const {
    return all.from(input * outputs + output, input * size * outputs + output);
  }
  int channels() const { return int(plan.forward ? results.size() : cotangents.size()); }
  int grid_columns() const {
    return is(Kind::kSpline) ? size + plan.family.degree + 1 : is(Kind::kRbf) ? size : 2;
  }
};

}  // namespace kan
