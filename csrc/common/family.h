// The choices that `kan_fast/backends/plan.py` names with strings.
#pragma once

#include <stdexcept>
#include <string>

namespace kan {

constexpr int kMaxDegree = 7;

enum class Kind { kSpline, kPolynomial, kRbf, kWavelet };
enum class Warp { kNone, kTanh, kAlgebraic };
enum class Activation { kNone, kIdentity, kSilu };

template <class Choice>
Choice parse_choice(const std::string& name, std::initializer_list<const char*> names) {
  int index = 0;
  for (const char* known : names) {
    if (name == known) return static_cast<Choice>(index);
    ++index;
  }
  throw std::invalid_argument("the kernels do not know '" + name + "'");
}

inline Kind parse_kind(const std::string& name) {
  return parse_choice<Kind>(name, {"spline", "polynomial", "rbf", "wavelet"});
}

inline Warp parse_warp(const std::string& name) {
  return parse_choice<Warp>(name, {"none", "tanh", "algebraic"});
}

inline Activation parse_activation(const std::string& name) {
  return parse_choice<Activation>(name, {"none", "identity", "silu"});
}

}  // namespace kan
