// Moving blocks of rows between the caller's arrays and the layouts that the kernels work in.
#pragma once

#include "simd.h"

namespace kan {
namespace {

constexpr int64_t kSecondLevelBytes = 256 << 10;  // what one working array may take of that cache

struct Range {
  int64_t begin, end;
  int count() const { return int(end - begin); }
  Range part(int64_t first, int64_t most) const {
    return {first, first + at_most(most, end - first)};
  }
};

template <class T>
void fill_zero(T* to, int64_t count) {
  std::memset(static_cast<void*>(to), 0, size_t(count) * sizeof(T));
}

template <class T>
KAN_INLINE void add_to(T* to, const T* from, int64_t count) {
  each_vector<T>(count, [=](size_t at, auto... lanes) {
    store(to + at, load<T>(to + at, lanes...) + load(from + at, lanes...), lanes...);
  });
}

// to[column][row] = from[row][column]
template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int rows,
               int columns) {
  constexpr int L = kLanes<T>;
  if ((columns == 1 && from_stride == 1) || (rows == 1 && to_stride == 1)) {
    std::memcpy(to, from, sizeof(T) * rows * columns);
  } else if (columns <= L / 8) {
    for (int column = 0; column < columns; ++column)
      for (int row = 0; row < rows; ++row)
        to[column * to_stride + row] = from[row * from_stride + column];
  } else if (rows <= L / 8) {
    for (int row = 0; row < rows; ++row)
      for (int column = 0; column < columns; ++column)
        to[column * to_stride + row] = from[row * from_stride + column];
  } else {
    for (int row = 0; row < rows; row += L) {
      for (int column = 0; column < columns; column += L) {
        const int height = at_most(rows - row, L), width = at_most(columns - column, L);
        const T* source = from + row * from_stride + column;
        T* target = to + column * to_stride + row;
        Vec<T> square[L];
        KAN_UNROLL
        for (int n = 0; n < L; ++n)
          square[n] = n < height ? load(source + n * from_stride, width) : Vec<T>{};
        transpose_square<T>(square);
        KAN_UNROLL
        for (int n = 0; n < L; ++n)
          if (n < width) store(target + n * to_stride, square[n], height);
      }
    }
  }
}

// sums[n] += the sum of the lanes of vectors[n * stride]
template <class T>
KAN_INLINE void add_lane_sums(const Vec<T>* vectors, int stride, int count, T* sums) {
  constexpr int L = kLanes<T>;
  for (; count > 0; count -= L, vectors += L * stride, sums += L) {
    Vec<T> square[L];
    if (count >= L) {
      KAN_UNROLL
      for (int n = 0; n < L; ++n) square[n] = vectors[n * stride];
    } else if (count > 2) {
      KAN_UNROLL
      for (int n = 0; n < L; ++n) square[n] = n < count ? vectors[n * stride] : Vec<T>{};
    } else {
      for (int n = 0; n < count; ++n) sums[n] += lane_sum<T>(vectors[n * stride]);
      return;
    }
    store(sums, load(sums, at_most(count, L)) + lane_sums<T>(square), at_most(count, L));
  }
}

// Room for so many scalars in an odd number of cache lines, so that rows of it use all cache sets.
template <class T>
int padded_vectors(int64_t count) {
  return int(ceil_div(count * sizeof(T), 64) | 1) * int(64 / sizeof(Vec<T>));
}

// Blocks of several (rows, width) arrays, each column as whole vectors of rows.
template <class T>
class Columns {
 public:
  Columns(Scratch& scratch, int64_t arrays, int most_columns, int most_rows)
      : stride_(padded_vectors<T>(most_rows)),
        array_stride_(int64_t(most_columns) * stride_),
        size_(arrays * array_stride_),
        data_(scratch.take<Vec<T>>(size_)) {}

  Vec<T>* column(int64_t array, int column) const {
    return data_ + array * array_stride_ + int64_t(column) * stride_;
  }

  int stride() const { return stride_; }  // between columns

  // Spare lanes are zero, or with `repeat` copy the last row, which is sure to be a fair input.
  void read(const std::vector<const T*>& arrays, int64_t width, Range rows, Range columns,
            bool repeat) const {
    const int whole = rows.count() / kLanes<T>;
    for (size_t array = 0; array < arrays.size(); ++array) {
      const T* corner = arrays[array] + rows.begin * width + columns.begin;
      if (whole * kLanes<T> < rows.count()) {
        const T* last = corner + (rows.count() - 1) * width;
        for (int n = 0; n < columns.count(); ++n)
          column(array, n)[whole] = splat(repeat ? last[n] : T(0));
        if (repeat && rows.count() == 1) continue;
      }
      transpose(corner, width, scalars(array), stride_ * kLanes<T>, rows.count(), columns.count());
    }
  }

  void write(const std::vector<T*>& arrays, int64_t width, Range rows, Range columns) const {
    for (size_t array = 0; array < arrays.size(); ++array)
      transpose(scalars(array), stride_ * kLanes<T>,
                arrays[array] + rows.begin * width + columns.begin, width, columns.count(),
                rows.count());
  }

  void clear() const {
    if (size_) fill_zero(data_, size_);
  }

 private:
  T* scalars(int64_t array) const { return reinterpret_cast<T*>(column(array, 0)); }

  int stride_;
  int64_t array_stride_, size_;
  Vec<T>* data_;
};

// A term's multiple times its factors, for one vector of rows of one input.
template <class T>
KAN_INLINE Vec<T> monomial(const Term& term, const Columns<T>& points, int input, int vector) {
  Vec<T> product = splat(T(term.multiple));
  for (int factor : term.factors) product *= points.column(factor, input)[vector];
  return product;
}

// Turns one input's `plan.dots`, array by array in `dots`, into its column of each result.
template <class T>
void combine_dots(const Plan& plan, const Columns<T>& points, int input, const Columns<T>& dots,
                  int dots_column, const Columns<T>& results, int vectors) {
  for (size_t result = 0; result < plan.inputs.size(); ++result) {
    Vec<T>* sums = results.column(result, input);
    bool first = true;
    for (const Term& term : plan.inputs[result]) {
      const Vec<T>* dot = dots.column(term.dot, dots_column);
      for (int v = 0; v < vectors; ++v)
        sums[v] = (first ? Vec<T>{} : sums[v]) + monomial(term, points, input, v) * dot[v];
      first = false;
    }
  }
}

}  // namespace
}  // namespace kan
