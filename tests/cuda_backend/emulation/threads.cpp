// Each thread of a block is a fiber that runs until it meets a barrier or a shuffle. The thread
// sanitizer is told that only barriers order them, so it finds races whatever the order of turns.
// Blocks run one after another, in shared memory that starts as NaN and ends where the launch says.
//
// This file is compiled without instrumentation, so that its own bookkeeping is not reported.
#include "threads.h"

#include <sanitizer/asan_interface.h>
#include <sanitizer/tsan_interface.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// Each is null under the other sanitizer.
#pragma weak __asan_poison_memory_region
#pragma weak __asan_unpoison_memory_region
#pragma weak __tsan_acquire
#pragma weak __tsan_release
#pragma weak __tsan_create_fiber
#pragma weak __tsan_get_current_fiber
#pragma weak __tsan_switch_to_fiber

namespace kan::gpu {
alignas(16) unsigned char shared_bytes[256 * 1024];
}

namespace emulation {

Gpu gpu;

namespace {

constexpr unsigned kThreads = 256, kWarp = 32;
constexpr int kFinished = -1, kShuffling = -2;

struct Fiber {
  void* jump[5];
  void* sanitizer;
  int waits_at;  // a barrier's line, or one of the two states above
  double offered, received;
  unsigned partner;
};

Fiber scheduler, fibers[kThreads];
alignas(16) char stacks[kThreads][64 * 1024];
unsigned thread, block;
std::string skipped_file;
int skipped_line;
const std::function<void()>* kernel_body;

// Two, in turn: a thread that has reached the next barrier must not seem to precede one that has
// yet to leave this one.
char meeting_points[2];
unsigned phase;

void arrive() {
  if (__tsan_release) __tsan_release(&meeting_points[phase % 2]);
}

void depart() {
  if (__tsan_acquire) __tsan_acquire(&meeting_points[(phase - 1) % 2]);
}

__attribute__((noinline)) void jump_to(Fiber& to) { __builtin_longjmp(to.jump, 1); }

// Unlike swapcontext, this makes no system call, and the sanitizers do not intercept it.
__attribute__((noinline)) void switch_fiber(Fiber& from, Fiber& to) {
  if (__builtin_setjmp(from.jump)) return;
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to.sanitizer, __tsan_switch_to_fiber_no_sync);
  jump_to(to);
}

void wait_at(int state) {
  fibers[thread].waits_at = state;
  switch_fiber(fibers[thread], scheduler);
}

void serve_blocks() {
  for (;;) {
    wait_at(kFinished);
    depart();
    (*kernel_body)();
    arrive();
  }
}

__attribute__((noinline)) void create_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
  makecontext(&context, serve_blocks, 0);
  if (__tsan_create_fiber) fibers[thread].sanitizer = __tsan_create_fiber(0);
  if (!__builtin_setjmp(scheduler.jump)) setcontext(&context);
}

unsigned turn(unsigned n, unsigned count) { return gpu.reversed ? count - 1 - n : n; }

// Runs a warp to its next barrier or its end.
void run_warp(unsigned first) {
  for (;;) {
    unsigned shuffling = 0;
    for (unsigned n = 0; n < kWarp; ++n) {
      thread = first + turn(n, kWarp);
      switch_fiber(scheduler, fibers[thread]);
      shuffling += fibers[thread].waits_at == kShuffling;
    }
    if (shuffling == 0) return;
    if (shuffling < kWarp) fail("only part of a warp reached a shuffle");
    for (unsigned n = first; n < first + kWarp; ++n)
      fibers[n].received = fibers[fibers[n].partner].offered;
  }
}

void run_block() {
  arrive();
  do {
    ++phase;
    for (unsigned n = 0; n < kThreads / kWarp; ++n) run_warp(turn(n, kThreads / kWarp) * kWarp);
    for (const Fiber& fiber : fibers)
      if (fiber.waits_at != fibers[0].waits_at) fail("only part of a block reached a barrier");
  } while (fibers[0].waits_at != kFinished);
  ++phase;
  depart();
}

}  // namespace

unsigned thread_index() { return thread; }
unsigned block_index() { return block; }

void barrier(const char* path, int line) {
  if (line == skipped_line && skipped_file == std::strrchr(path, '/') + 1) return;
  arrive();
  wait_at(line);
  depart();
}

double shuffle_xor(double value, int distance) {
  if (distance < 0 || distance >= int(kWarp)) fail("a shuffle reached outside its warp");
  fibers[thread].offered = value;
  fibers[thread].partner = thread ^ distance;
  wait_at(kShuffling);
  return fibers[thread].received;
}

void fail(const char* message) {
  std::fprintf(stderr, "emulation: %s\n", message);
  _exit(1);
}

bool launch(void* kernel, unsigned blocks, unsigned threads, size_t shared_bytes, uintptr_t stream,
            const std::function<void()>& body) {
  if (threads != kThreads) fail("only blocks of 256 threads are emulated");
  const size_t granted = std::max<size_t>(48 * 1024, gpu.shared_granted[kernel]);
  const bool shared_fits = shared_bytes <= std::min<size_t>(granted, gpu.shared_bytes);
  if (!shared_fits || blocks == 0 || blocks > unsigned(gpu.grid_limit)) return false;
  gpu.launches.push_back({gpu.selected, stream, blocks});

  if (!kernel_body) {
    if (__tsan_get_current_fiber) scheduler.sanitizer = __tsan_get_current_fiber();
    for (thread = 0; thread < kThreads; ++thread) create_fiber();
  }
  kernel_body = &body;
  skipped_file = gpu.skipped_barrier.substr(0, gpu.skipped_barrier.find(':'));
  skipped_line = std::atoi(gpu.skipped_barrier.c_str() + gpu.skipped_barrier.find(':') + 1);
  auto& shared = kan::gpu::shared_bytes;
  if (__asan_poison_memory_region) {
    __asan_poison_memory_region(shared, sizeof shared);
    __asan_unpoison_memory_region(shared, shared_bytes);
  }
  for (unsigned n = 0; n < blocks; ++n) {
    block = turn(n, blocks);
    std::memset(shared, 0xff, shared_bytes);
    run_block();
  }
  return true;
}

}  // namespace emulation
