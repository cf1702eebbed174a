// A matrix product whose sums stay in registers.
#pragma once

#include "simd.h"

namespace kan {
namespace {

template <class Element>
struct Strided {
  Element* data;
  int64_t stride;  // from one row to the next
};

// sums[m][n] (+)= the sum over k of scalars[m][k * step] * vectors[k][n]
template <class T>
struct Product {
  static constexpr int kHeight = 6, kWidth = kRegisters / 8;  // of a block of sums

  Strided<const T> scalars;
  int64_t step;
  Strided<const Vec<T>> vectors;
  Strided<Vec<T>> sums;
  int depth;
  bool fresh;  // whether the sums start from zero

  void run(int height, int width) const {
    for (int n = 0, columns; n < width; n += columns) {
      columns = at_most(width - n, kWidth);
      for (int m = 0, rows; m < height; m += rows) {
        rows = height - m >= 3 * kHeight ? kHeight : even_piece(height - m, kHeight);
        with_constant<kWidth>(columns, [&](auto N) {
          with_constant<kHeight>(rows,
                                 [&](auto M) { this->template block<M.value, N.value>(m, n); });
        });
      }
    }
  }

  template <int M, int N>
  __attribute__((noinline)) void block(int first_row, int first_column) const {
    Vec<T>* corner = sums.data + first_row * sums.stride + first_column;
    const int64_t stride = sums.stride;
    const T* rows[M];
    Vec<T> totals[M][N];
    KAN_UNROLL
    for (int m = 0; m < M; ++m) {
      rows[m] = scalars.data + (first_row + m) * scalars.stride;
      asm("" : "+r"(rows[m]));  // or GCC derives each from the last, at every step
      KAN_UNROLL
      for (int n = 0; n < N; ++n) totals[m][n] = fresh ? Vec<T>{} : corner[m * stride + n];
    }
    const Vec<T>* line = vectors.data + first_column;
    for (int64_t at = 0, end = depth * step; at != end; at += step, line += vectors.stride) {
      KAN_UNROLL
      for (int m = 0; m < M; ++m) {
        const Vec<T> scalar = splat(rows[m][at]);
        KAN_UNROLL
        for (int n = 0; n < N; ++n) totals[m][n] += scalar * line[n];
      }
    }
    KAN_UNROLL
    for (int at = 0; at < M * N; ++at) corner[at / N * stride + at % N] = totals[at / N][at % N];
  }
};

}  // namespace
}  // namespace kan
