// Elementary functions of vectors, to about an ulp, over the arguments that the bases need.
#pragma once

#include "simd.h"

namespace kan {
namespace {

template <class T>
struct VectorMath {
  using V = Vec<T>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = kSingle ? 23 : 52;
  // Adding this rounds to an integer, which then sits in the low bits of the sum.
  static constexpr T kRounder = T(1.5) * T(int64_t{1} << kFractionBits);
  typedef std::make_unsigned_t<Integer<T>> Bits __attribute__((vector_size(KAN_VECTOR_BYTES)));

  // 1 / First! + x / (First + Step)! + x^2 / (First + 2 Step)! + ... up to Last!.
  template <int First, int Step, int Last>
  static KAN_INLINE V series(V x) {
    constexpr T term = T(inverse_factorial(First));
    if constexpr (First >= Last) return splat(term);
    else return series<First + Step, Step, Last>(x) * x + term;
  }

  // For x <= 0. It gives zero early, so that products with it stay clear of slow denormals.
  static KAN_INLINE V exp(V x) {
    const V rounded = x * T(1.4426950408889634) + kRounder, n = rounded - kRounder;
    const V r = x - n * T(0.6931471805599453);  // its error is below that of rounding x
    const V power = (V)(((Bits)rounded << kFractionBits) + (Bits)splat(T(1)));
    const V square = r * r;  // the even and the odd terms are two chains of half the length
    const V even = series<2, 2, kSingle ? 6 : 12>(square) * square;
    const V value = (series<1, 2, kSingle ? 7 : 11>(square) * r + even) * power + power;
    return x < T(kSingle ? -60 : -500) ? V{} : value;
  }

  static KAN_INLINE V sqrt(V x) { return square_root<T>(x); }

  // For |x| up to a few hundred.
  static KAN_INLINE void sincos(V x, V& sine, V& cosine) {
    const V rounded = x * T(0.3183098861837907) + kRounder, n = rounded - kRounder;
    const V r = (x - n * T(3.140625)) - n * T(9.676535897932385e-4);  // pi in two parts
    const Bits sign = (Bits)rounded << (8 * sizeof(T) - 1);
    sine = (V)((Bits)(r * series<1, 2, kSingle ? 11 : 21>(-r * r)) ^ sign);
    cosine = (V)((Bits)series<0, 2, kSingle ? 12 : 20>(-r * r) ^ sign);
  }
};

}  // namespace
}  // namespace kan
