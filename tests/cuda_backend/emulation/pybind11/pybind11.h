// Stands in for pybind11, so that the product's module.cpp takes its arguments from a pipe.
// A sequence comes as its length, then its items.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "api.h"

#define PYBIND11_MODULE(name, variable) void define_module(pybind11::module_& variable)

namespace emulation {

inline std::istringstream words;  // what is left of the last line received

kan::gpu::Address translate(kan::gpu::Address in_python);
kan::gpu::Address call_back(int64_t bytes);

template <class T>
struct Tag {};

template <class T>
T read();

template <class T>
T read(Tag<T>) {
  T value{};
  words >> value;
  return value;
}

inline kan::gpu::Address read(Tag<kan::gpu::Address>) {
  return translate(read<unsigned long long>());
}

inline kan::gpu::Allocate read(Tag<kan::gpu::Allocate>) { return call_back; }

template <class T>
std::vector<T> read(Tag<std::vector<T>>) {
  std::vector<T> items(read<int>());
  for (T& item : items) item = read<T>();
  return items;
}

template <class T, size_t N>
std::array<T, N> read(Tag<std::array<T, N>>) {
  if (read<int>() != N) throw std::invalid_argument("an array of the wrong length");
  std::array<T, N> items;
  for (T& item : items) item = read<T>();
  return items;
}

template <class... T>
std::tuple<T...> read(Tag<std::tuple<T...>>) {
  if (read<int>() != sizeof...(T)) throw std::invalid_argument("a tuple of the wrong length");
  return {read<T>()...};
}

// A plan comes as the arguments of its constructor.
inline std::function<kan::gpu::Plan()> read_plan;
inline kan::gpu::Plan read(Tag<kan::gpu::Plan>) { return read_plan(); }

template <class T>
T read() {
  return read(Tag<T>{});
}

}  // namespace emulation

namespace pybind11 {

struct gil_scoped_release {};
struct module_local {};
template <class>
struct call_guard {};
template <class...>
struct init {};

struct module_ {
  std::map<std::string, int> constants;
  std::map<std::string, std::function<std::string()>> functions;

  int& attr(const char* name) { return constants[name]; }

  template <class Function, class... Options>
  void def(const char* name, Function function, Options...) {
    add(name, +function);
  }

  template <class Result, class... Arguments>
  void add(const char* name, Result (*function)(Arguments...)) {
    functions[name] = [function]() -> std::string {
      const auto arguments = emulation::read<std::tuple<std::decay_t<Arguments>...>>();
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, arguments);
        return "";
      } else {
        return std::apply(function, arguments);
      }
    };
  }
};

template <class Class>
struct class_ {
  class_(module_&, const char*, module_local) {}

  template <class... Arguments>
  void def(init<Arguments...>) {
    emulation::read_plan = [] {
      return std::make_from_tuple<Class>(emulation::read<std::tuple<Arguments...>>());
    };
  }
};

}  // namespace pybind11
