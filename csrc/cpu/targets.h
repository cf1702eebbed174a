// The kernels, compiled once for each instruction set and chosen at run time.
#pragma once

#include <vector>

#include "plan.h"

namespace kan {

struct GramJob {
  const double* matrix;  // (rows, columns)
  int64_t rows, columns;
  double* gram;  // (columns, columns)
  int threads;
};

struct Target {
  const char* name;
  void (*run_float)(const Job<float>&);
  void (*run_double)(const Job<double>&);
  void (*add_gram)(const GramJob&);

  void run(const Job<float>& job) const { run_float(job); }
  void run(const Job<double>& job) const { run_double(job); }
};

extern const Target kBaseline;  // NEON on 64-bit Arm
#ifdef __x86_64__
extern const Target kAvx2, kAvx512;
#endif

// Those that this processor can run, fastest first.
inline std::vector<const Target*> supported_targets() {
  std::vector<const Target*> targets;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    targets.push_back(&kAvx512);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) targets.push_back(&kAvx2);
#endif
  targets.push_back(&kBaseline);
  return targets;
}

}  // namespace kan
