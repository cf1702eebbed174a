// A GPU's threads, barriers and shuffles on the host.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace emulation {

struct Launch {
  int device;
  uintptr_t stream;
  unsigned blocks;
};

struct Gpu {
  int driver, multiprocessors, shared_bytes, grid_limit;
  bool reversed;  // whether blocks and threads take their turns from the last to the first
  std::string skipped_barrier;  // "file:line" of one to leave out, to test the emulation itself
  int selected;
  std::map<void*, size_t> shared_granted;
  std::vector<Launch> launches;
};

extern Gpu gpu;

struct Index {
  unsigned x;
};

unsigned thread_index();
unsigned block_index();
void barrier(const char* path, int line);
double shuffle_xor(double value, int distance);
[[noreturn]] void fail(const char* message);

// Runs the whole grid before it returns; false if CUDA would have refused the launch.
bool launch(void* kernel, unsigned blocks, unsigned threads, size_t shared_bytes, uintptr_t stream,
            const std::function<void()>& body);

}  // namespace emulation
