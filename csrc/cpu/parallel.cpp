#include "parallel.h"

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace kan {

void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t)>& work) {
  if (tasks <= 1 || threads <= 1) {
    for (int64_t task = 0; task < tasks; ++task) work(task);
    return;
  }
  // Tasks are claimed, not dealt out, so a thread that the system delays holds up only one.
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto claim = [&] {
    try {
      for (int64_t task; !failed && (task = next++) < tasks;) work(task);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
#ifdef _OPENMP
  // Always torch's whole team: OpenMP starts new threads whenever the team's size changes.
#pragma omp parallel num_threads(threads)
  claim();
#else
  std::vector<std::thread> helpers;
  for (int helper = 1; helper < threads && helper < tasks; ++helper) helpers.emplace_back(claim);
  claim();
  for (std::thread& helper : helpers) helper.join();
#endif
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kan
