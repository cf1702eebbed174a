// A plan of `kan_fast/backends/plan.py`, cut into passes that each fit one launch's arguments.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "../common/family.h"

namespace kan::gpu {

// What a plan may hold.
constexpr int kMaxOrder = 8;
constexpr int kMaxFactors = 12;
constexpr int kMaxPolynomials = 64;

// What a pass may hold.
constexpr int kPassTerms = 64;
constexpr int kPassPoints = 48;
constexpr int kPassChannels = 8;
constexpr int kPassResults = 32;
constexpr int kPassGaussians = 32;

struct Term {
  int channel, order;
  std::vector<int> factors;
  double multiple;
  int result;  // the sum that it belongs to
};

// Its terms number their points, channels and results by position in the lists below.
struct Pass {
  std::vector<Term> terms;  // sorted by order, then channel
  std::vector<int> points, channels, results;
  uint32_t resumed = 0;  // a bit per result that an earlier pass began, and this one adds to

  int order() const { return terms.back().order; }
};

struct Plan {
  using Sum = std::vector<std::tuple<int, int, std::vector<int>, double>>;
  using Recurrence = std::vector<std::array<double, 3>>;

  Plan(const std::string& kind, int degree, const Recurrence& recurrence, const std::string& warp,
       const std::string& activation, const Sum& outputs, const std::vector<Sum>& inputs,
       const Sum& weights);

  Kind kind;
  int degree;
  Recurrence recurrence;
  Warp warp;
  Activation activation;
  int input_results;
  std::vector<Pass> outputs, inputs, weights;
};

}  // namespace kan::gpu
