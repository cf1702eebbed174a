// Vectors of the target's width, on the compiler's vector extensions. All intrinsics are here.
#pragma once

#include "../common/basis.h"

namespace kan {
namespace {

#if KAN_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T>
struct VectorTypes {
  using Integer = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  typedef T Value __attribute__((vector_size(KAN_VECTOR_BYTES)));
  typedef Integer Index __attribute__((vector_size(KAN_VECTOR_BYTES)));
};
template <class T>
using Vec = typename VectorTypes<T>::Value;
template <class T>
using Index = typename VectorTypes<T>::Index;
template <class T>
using Integer = typename VectorTypes<T>::Integer;
template <class T>
constexpr int kLanes = KAN_VECTOR_BYTES / sizeof(T);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
constexpr int at_most(int64_t a, int64_t b) { return int(a < b ? a : b); }

// The size of the next piece when `left` things go in as few, and as equal, pieces of `most` as can
// be.
constexpr int even_piece(int left, int most) {
  if (left <= most) return left;
  const int pieces = (left + most - 1) / most;
  return (left + pieces - 1) / pieces;
}

// Calls body(std::integral_constant<int, count>), for a count from 1 to Most.
template <int Most, class Body>
KAN_INLINE void with_constant(int count, Body&& body) {
  if constexpr (Most > 1)
    if (count < Most) return with_constant<Most - 1>(count, body);
  body(std::integral_constant<int, Most>{});
}

template <class T>
KAN_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // subtracting zero, unlike adding it, costs nothing
}

template <class T>
KAN_INLINE Vec<T> load(const T* from) {
  Vec<T> value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
KAN_INLINE void store(T* to, Vec<T> value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class T>
KAN_INLINE Index<T> lane_numbers() {
  Index<T> numbers;
  KAN_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// Rounds toward zero, for values from 0 to 2^31.
template <class T>
KAN_INLINE Index<T> truncated(Vec<T> value) {
#if KAN_VECTOR_BYTES == 32  // no conversion to 64-bit integers, so it would go lane by lane
  if constexpr (sizeof(T) == 8) return (Index<T>)_mm256_cvtepi32_epi64(_mm256_cvttpd_epi32(value));
#endif
  return __builtin_convertvector(value, Index<T>);
}

// The first `count` lanes, 1 to kLanes; the rest are zero and their memory is not touched.
template <class T>
KAN_INLINE Vec<T> load(const T* from, int count) {
#if KAN_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
  else return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#else
  if (count == kLanes<T>) return load(from);
#if KAN_VECTOR_BYTES == 32
  const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count * int(sizeof(T) / 4)),
                                          _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask);
#else
  Vec<T> value{};
  KAN_UNROLL
  for (int lane = 0; lane < kLanes<T> - 1; ++lane)
    if (lane < count) value[lane] = from[lane];
  return value;
#endif
#endif
}

template <class T>
KAN_INLINE void store(T* to, Vec<T> value, int count) {
#if KAN_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
  else _mm512_mask_storeu_pd(to, (1u << count) - 1, value);
#else
  if (count == kLanes<T>) return store(to, value);
  const T* from = reinterpret_cast<const T*>(&value);
  KAN_UNROLL
  for (int piece = kLanes<T> / 2; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    __builtin_memcpy(to, from, piece * sizeof(T));
    to += piece, from += piece;
  }
#endif
}

// Calls visit(at) for each whole vector of `count` scalars, then visit(at, lanes) for the rest.
template <class T, class Visit>
KAN_INLINE void each_vector(int64_t count, Visit visit) {
  size_t at = 0;
  for (; int64_t(at) + kLanes<T> <= count; at += kLanes<T>) visit(at);
  if (int64_t(at) < count) visit(at, int(count - at));
}

// A small array that each lane indexes on its own: by shuffles while it fits a few registers.
template <class T>
class Table {
 public:
  // With `copies` above one, that many arrays follow each other, and lane n indexes the n-th.
  KAN_INLINE Table(const T* entries, int count, int copies)
      : entries_(entries), count_(copies > 1 ? kMostShuffled + 1 : count) {
    if (copies > 1) starts_ = lane_numbers<T>() < copies ? lane_numbers<T>() * count : starts_;
    parts_[0] = parts_[1] = Vec<T>{};
    if (count_ > kMostShuffled) return;
    for (int part = 0; part * L < count; ++part) {
      parts_[part] = load(entries + part * L, at_most(count - part * L, L));
      parts_[part + 1] = Vec<T>{};
    }
  }

  // Every index must be in range.
  KAN_INLINE Vec<T> operator()(Index<T> index) const {
    if (count_ > kMostShuffled) return gather(index + starts_);
    Vec<T> value = shuffle(parts_, index);
    KAN_UNROLL
    for (int first = kShuffled; first < kMostShuffled; first += kShuffled) {
      if (first >= count_) break;
      value = index >= first ? shuffle(parts_ + first / L, index) : value;
    }
    return value;
  }

 private:
  static constexpr int L = kLanes<T>;
  static constexpr int kShuffled = KAN_VECTOR_BYTES == 64 ? 2 * L : L;  // entries per shuffle
  static constexpr int kMostShuffled = KAN_VECTOR_BYTES == 64   ? 16 * L
                                       : KAN_VECTOR_BYTES == 32 ? 5 * L
                                                                : 0;

  static KAN_INLINE Vec<T> shuffle([[maybe_unused]] const Vec<T>* parts,
                                   [[maybe_unused]] Index<T> index) {
#if KAN_VECTOR_BYTES == 64
    if constexpr (sizeof(T) == 4) return _mm512_permutex2var_ps(parts[0], (__m512i)index, parts[1]);
    else return _mm512_permutex2var_pd(parts[0], (__m512i)index, parts[1]);
#elif KAN_VECTOR_BYTES == 32
    if constexpr (sizeof(T) == 8) index = (index << 1) + (index << 33) + (int64_t{1} << 32);
    return (Vec<T>)_mm256_permutevar8x32_ps((__m256)parts[0], (__m256i)index);
#else
    __builtin_unreachable();
#endif
  }

  // Plain loads: on many processors the gather instructions are slower.
  __attribute__((noinline)) Vec<T> gather(Index<T> index) const {
    Vec<T> value{};
    KAN_UNROLL
    for (int lane = 0; lane < L; ++lane) value[lane] = entries_[index[lane]];
    return value;
  }

  Vec<T> parts_[kMostShuffled / L + 2];
  Index<T> starts_{};
  const T* entries_;
  int count_;
};

// Lane n of the result is lane Pick::of(n) of a followed by b.
template <class T, class Pick, int... Lane>
KAN_INLINE Vec<T> pick_lanes(Vec<T> a, Vec<T> b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::of(Lane)...);
#else
  return __builtin_shuffle(a, b, Index<T>{Pick::of(Lane)...});
#endif
}

// Swaps the odd runs of `Width` lanes in a with the even runs in b: one step of a transposition.
template <int Width, class T>
struct Exchange {
  template <int Half>
  struct Pick {
    static constexpr int of(int lane) {
      return (lane & ~Width) + Half * Width + (lane & Width ? kLanes<T> : 0);
    }
  };
  static KAN_INLINE void apply(Vec<T>& a, Vec<T>& b) {
    constexpr auto lanes = std::make_integer_sequence<int, kLanes<T>>{};
    const Vec<T> even = pick_lanes<T, Pick<0>>(a, b, lanes);
    b = pick_lanes<T, Pick<1>>(a, b, lanes);
    a = even;
  }
};

template <class T, int Width = kLanes<T> / 2>
KAN_INLINE void transpose_square(Vec<T> (&rows)[kLanes<T>]) {
  KAN_UNROLL
  for (int row = 0; row < kLanes<T>; ++row)
    if (!(row & Width)) Exchange<Width, T>::apply(rows[row], rows[row + Width]);
  if constexpr (Width > 1) transpose_square<T, Width / 2>(rows);
}

// Lane n of the result is the sum of the lanes of rows[n], which are overwritten.
template <class T, int Width = kLanes<T> / 2>
KAN_INLINE Vec<T> lane_sums(Vec<T> (&rows)[kLanes<T>]) {
  KAN_UNROLL
  for (int row = 0; row < Width; ++row) {
    Exchange<Width, T>::apply(rows[row], rows[row + Width]);
    rows[row] += rows[row + Width];
  }
  if constexpr (Width > 1) return lane_sums<T, Width / 2>(rows);
  else return rows[0];
}

template <class T, int Width = kLanes<T> / 2>
KAN_INLINE T lane_sum(Vec<T> value) {
  Vec<T> other = value;
  Exchange<Width, T>::apply(value, other);
  if constexpr (Width > 1) return lane_sum<T, Width / 2>(value + other);
  else return (value + other)[0];
}

template <class T>
KAN_INLINE bool any(Index<T> mask) {
#if KAN_VECTOR_BYTES == 64
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif KAN_VECTOR_BYTES == 32
  return _mm256_movemask_epi8((__m256i)mask);
#else
  return ((Index<double>)mask)[0] | ((Index<double>)mask)[1];
#endif
}

typedef int8_t Bytes __attribute__((vector_size(16)));

// Each lane, from 0 to 127, as one byte.
template <class T>
KAN_INLINE void store_bytes(int8_t* to, Index<T> values) {
#if KAN_VECTOR_BYTES == 32  // the compiler's own conversion goes lane by lane
  const __m256i whole = (__m256i)values;
  __m128i packed =
      _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
  if constexpr (sizeof(T) == 8) packed = _mm_packs_epi32(packed, packed);
  packed = _mm_packs_epi16(packed, packed);
#else
  typedef int8_t Packed __attribute__((vector_size(kLanes<T>)));
  const Packed packed = __builtin_convertvector(values, Packed);
#endif
  __builtin_memcpy(to, &packed, kLanes<T>);
}

// Bit n is set where byte n of a comparison's result is.
KAN_INLINE unsigned sign_bits(Bytes mask) {
#ifdef __x86_64__
  return unsigned(_mm_movemask_epi8((__m128i)mask));
#else
  uint64_t halves[2];
  __builtin_memcpy(halves, &mask, sizeof mask);
  const auto gather = [](uint64_t half) {
    return (half & 0x8040201008040201) * 0x0101010101010101 >> 56;
  };
  return unsigned(gather(halves[0]) | gather(halves[1]) << 8);
#endif
}

template <class T>
KAN_INLINE Vec<T> square_root(Vec<T> x) {
#if KAN_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 4) return _mm512_maskz_sqrt_ps(0xffff, x);
  else return _mm512_maskz_sqrt_pd(0xff, x);
#else
  KAN_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
#endif
}

}  // namespace
}  // namespace kan
