// Builds a job from a flat list of addresses, as Python passes them.
#pragma once

#include <stdexcept>
#include <utility>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "plan.h"

namespace kan {

struct Call {
  // grid, coefficients, scale, base (zero if absent), points, cotangents, then the results. With
  // a row stride, the one result is the first row of the per-point gradients.
  std::vector<uintptr_t> addresses;
  int points, cotangents;
  int64_t rows, inputs;
  int size;
  int64_t outputs, row_stride;
  int threads;
};

// A large result is fresh memory, and faulting it in 4 kB at a time can cost more than computing
// it. As NumPy does, ask for huge pages; a refusal is harmless.
template <class T>
T* with_huge_pages(T* result, [[maybe_unused]] int64_t count) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(result) + kPage - 1) / kPage * kPage;
  const uintptr_t end = reinterpret_cast<uintptr_t>(result + count) / kPage * kPage;
  if (end > begin + kPage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
  return result;
}

template <class T>
Job<T> make_job(const Plan& plan, const Call& call) {
  size_t next = 0;
  const auto take = [&] { return reinterpret_cast<T*>(call.addresses.at(next++)); };
  Job<T> job{plan, call.rows, call.inputs, call.outputs, call.size, call.threads};
  job.row_stride = call.row_stride;
  job.grid = take();
  job.weights = {take(), take(), take()};
  for (int n = 0; n < call.points; ++n) job.points.push_back(take());
  for (int n = 0; n < call.cotangents; ++n) job.cotangents.push_back(take());
  for (size_t n = plan.forward ? plan.channels.size() : plan.inputs.size(); n > 0; --n)
    job.results.push_back(
        with_huge_pages(take(), call.rows * (plan.forward ? call.outputs : call.inputs)));

  if (plan.wants_weights()) {
    T* row = call.row_stride ? take() : nullptr;
    const auto place = [&](bool present, int64_t count) -> T* {
      if (!present) return nullptr;
      return call.row_stride ? std::exchange(row, row + (call.rows ? count : 0))
                             : with_huge_pages(take(), count);
    };
    const int64_t edges = call.inputs * call.outputs;
    job.gradients = {place(true, edges * call.size), place(job.weights.scale, edges),
                     place(job.weights.base, edges)};
  }
  if (next != call.addresses.size() || plan.has_base() != bool(job.weights.base) ||
      call.points < plan.points || (!plan.forward && call.cotangents < plan.cotangents))
    throw std::invalid_argument("the operands do not match the plan");
  return job;
}

}  // namespace kan
