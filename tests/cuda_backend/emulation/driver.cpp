// Serves calls to the module from standard input; `emulator.py` is the other end.
//
// Each tensor is copied to an allocation of exactly its size and alignment, and back afterwards.
#include <pybind11/pybind11.h>

#include <iostream>
#include <memory>

#include "threads.h"

void define_module(pybind11::module_& module);

namespace emulation {
namespace {

using kan::gpu::Address;

struct Buffer {
  Address in_python;
  int64_t bytes;
  std::unique_ptr<char[]> allocation;

  char* data() const { return allocation.get() + in_python % 16; }
};

std::vector<Buffer> buffers;

// A whole line at once, so that a call which raises leaves none of its arguments in the pipe.
bool receive_line() {
  std::string line;
  std::getline(std::cin, line);
  words = std::istringstream(line);
  return bool(std::cin);
}

Address receive_buffer() {
  receive_line();
  const Address in_python = read<unsigned long long>();
  const int64_t bytes = read<int64_t>();
  buffers.push_back({in_python, bytes, std::make_unique<char[]>(in_python % 16 + bytes)});
  std::cin.read(buffers.back().data(), bytes);
  return Address(buffers.back().data());
}

void serve(pybind11::module_& module) {
  const auto name = read<std::string>();
  std::tie(gpu.driver, gpu.multiprocessors, gpu.shared_bytes, gpu.grid_limit, gpu.reversed,
           gpu.skipped_barrier) = read<std::tuple<int, int, int, int, bool, std::string>>();
  gpu.selected = 0;
  gpu.launches.clear();
  buffers.clear();
  for (int count = read<int>(); count > 0; --count) receive_buffer();
  receive_line();
  try {
    const std::string result = module.functions.at(name)();
    std::cout << "returned " << result << '\n';
  } catch (const std::exception& error) {
    std::cout << "raised " << error.what() << '\n';
  }
  for (const Launch& launch : gpu.launches)
    std::cout << launch.device << ',' << launch.stream << ',' << launch.blocks << ' ';
  std::cout << '\n';
  for (const Buffer& buffer : buffers) std::cout.write(buffer.data(), buffer.bytes);
}

}  // namespace

Address translate(Address in_python) {
  for (const Buffer& buffer : buffers)
    if (buffer.in_python == in_python) return Address(buffer.data());
  return in_python;  // null, or a stream
}

Address call_back(int64_t bytes) {
  std::cout << "allocate " << bytes << std::endl;
  return receive_buffer();
}

}  // namespace emulation

int main() {
  std::ios::sync_with_stdio(false);
  pybind11::module_ module;
  define_module(module);
  for (const auto& [name, value] : module.constants) std::cout << name << '=' << value << ' ';
  std::cout << std::endl;
  for (; emulation::receive_line(); std::cout.flush()) emulation::serve(module);
}
