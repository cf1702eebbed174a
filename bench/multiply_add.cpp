// The processor's float32 multiply-add peak: independent chains in registers, with no loads.
// It is compiled for the host, on the widest vectors that the host has.

#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kChains = 24;
#else
constexpr int kLanes = 4, kChains = 12;
#endif

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

// Does `count` multiply-adds, shared among the threads. The caller passes a factor under one,
// which the compiler cannot fold and which keeps the chains finite.
extern "C" float multiply_add(long count, float factor, int threads) {
  float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Vector chains[kChains];
#pragma GCC unroll 24
    for (int c = 0; c < kChains; ++c) chains[c] = Vector{} + float(c + 2);
    for (long step = count / (threads * kChains * kLanes); step > 0; --step) {
#pragma GCC unroll 24
      for (int c = 0; c < kChains; ++c) chains[c] = chains[c] * factor + factor;
    }
    Vector sum{};
#pragma GCC unroll 24
    for (int c = 0; c < kChains; ++c) sum += chains[c];
    for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  }
  return total;
}
