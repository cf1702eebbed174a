// Working memory for one task, reused by the thread's later tasks.
#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <vector>

namespace kan {

class Scratch {
 public:
  // Uninitialised, aligned to a cache line, and valid until this thread makes another Scratch.
  template <class T>
  T* take(int64_t count) {
    if (taken_ == buffers_.size()) buffers_.emplace_back();
    Buffer& buffer = buffers_[taken_++];
    const size_t bytes = size_t(count) * sizeof(T);
    if (buffer.bytes < bytes) {
      buffer.memory.reset(::operator new(bytes, kAlignment));
      buffer.bytes = bytes;
    }
    return static_cast<T*>(buffer.memory.get());
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Release {
    void operator()(void* memory) const { ::operator delete(memory, kAlignment); }
  };
  struct Buffer {
    std::unique_ptr<void, Release> memory;
    size_t bytes = 0;
  };
  static std::vector<Buffer>& of_this_thread() {
    thread_local std::vector<Buffer> buffers;
    return buffers;
  }

  std::vector<Buffer>& buffers_ = of_this_thread();
  size_t taken_ = 0;
};

}  // namespace kan
