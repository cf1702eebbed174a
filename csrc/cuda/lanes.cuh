// How the threads of a block share memory and a row of outputs.
#pragma once

#include <cstring>
#include <type_traits>

#include "launch.cuh"

#define KAN_DEVICE __device__ __forceinline__

namespace kan::gpu {

extern __shared__ __align__(16) unsigned char shared_bytes[];

template <class T>
KAN_DEVICE T* shared_memory() {
  return reinterpret_cast<T*>(shared_bytes);
}

// Sixteen bytes: the widest load, and the outputs that one thread works on together.
template <class T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T at[kSize];

  KAN_DEVICE void operator+=(const Pack& other) {
#pragma unroll
    for (int v = 0; v < kSize; ++v) at[v] += other.at[v];
  }

  KAN_DEVICE void operator*=(const Pack& other) {
#pragma unroll
    for (int v = 0; v < kSize; ++v) at[v] *= other.at[v];
  }

  KAN_DEVICE void add_product(T factor, const Pack& other) {
#pragma unroll
    for (int v = 0; v < kSize; ++v) at[v] += factor * other.at[v];
  }

  KAN_DEVICE T plus_dot(T sum, const Pack& other) const {
#pragma unroll
    for (int v = 0; v < kSize; ++v) sum += at[v] * other.at[v];
    return sum;
  }
};

// The columns of one lane's pack, in a tile of `lanes` packs. If rows are aligned they are adjacent
// and take one load. If not they lie `lanes` apart, so that each scalar load still coalesces.
template <class T>
struct Columns {
  int first, step, count;

  KAN_DEVICE Columns(int tile, int lane, int lanes, int width, bool aligned) {
    first = tile * lanes * Pack<T>::kSize + (aligned ? lane * Pack<T>::kSize : lane);
    step = aligned ? 1 : lanes;
    count = 0;
#pragma unroll
    for (int v = 0; v < Pack<T>::kSize; ++v) count += first + v * step < width;
  }

  // Needs count > 0. Columns past the row's end read as zero.
  template <bool Aligned>
  KAN_DEVICE Pack<T> load(const T* row, std::bool_constant<Aligned>) const {
    Pack<T> pack;
    if constexpr (Aligned) {
      const int4 bits = __ldg(reinterpret_cast<const int4*>(row + first));
      memcpy(&pack, &bits, sizeof pack);
    } else {
#pragma unroll
      for (int v = 0; v < Pack<T>::kSize; ++v)
        pack.at[v] = v < count ? __ldg(row + (first + v * step)) : T(0);
    }
    return pack;
  }

  // Calls visit(column, value).
  template <class Visit>
  KAN_DEVICE void each(const Pack<T>& pack, Visit visit) const {
#pragma unroll
    for (int v = 0; v < Pack<T>::kSize; ++v)
      if (v < count) visit(first + v * step, pack.at[v]);
  }
};

// Makes a flag a compile-time constant, to keep its test out of an inner loop.
template <class Body>
KAN_DEVICE void with_constant(bool flag, Body body) {
  if (flag) {
    body(std::true_type{});
  } else {
    body(std::false_type{});
  }
}

// Sums each value over `lanes` adjacent threads, a power of two. The whole warp must call it.
template <class T, int N>
KAN_DEVICE void sum_over_lanes(T (&values)[N], int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int n = 0; n < N; ++n) values[n] += __shfl_xor_sync(0xffffffffu, values[n], distance);
  }
}

// How much of a tile of `size` that starts at `first` lies before `end`.
KAN_DEVICE int extent(int64_t first, int size, int64_t end) {
  return end - first < size ? int(end - first) : size;
}

}  // namespace kan::gpu
