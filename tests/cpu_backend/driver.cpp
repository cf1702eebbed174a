// The CPU kernels as a program with no Python in it, for sanitizers and for other processors.
//
// It prints its instruction sets, then serves calls. A call is an instruction set, a function, its
// arrays (a byte count, a newline, the bytes) and its numbers. The answer is the arrays again.
#include <iostream>
#include <string>

#include "../../csrc/cpu/call.h"
#include "../../csrc/cpu/refit_kernels.h"
#include "../../csrc/cpu/targets.h"

using namespace kan;

template <class T = int>
T read() {
  T value{};
  std::cin >> value;
  return value;
}

template <class Read>
auto read_list(Read read_one) {
  std::vector<decltype(read_one())> list(read());
  for (auto& item : list) item = read_one();
  return list;
}

std::vector<char> read_array() {
  std::vector<char> bytes(read());
  std::cin.ignore().read(bytes.data(), bytes.size());
  return bytes;
}

std::vector<Term> read_terms() {
  return read_list([] { return Term{read(), read(), read_list(read<int>), read<double>()}; });
}

void run_plan(const Target& target, const std::vector<uintptr_t>& addresses) {
  const auto word = read<std::string>;
  const Plan plan{
      {parse_kind(word()), read(), read_list(read<double>), parse_warp(word()), read<double>()},
      parse_activation(word()),
      read_terms(),
      read_list(read_terms),
      read_terms()};
  const Call call{addresses, read(), read(), read(), read(), read(), read(), read(), read()};
  if (read()) target.run(make_job<double>(plan, call));
  else target.run(make_job<float>(plan, call));
}

int main() {
  const auto targets = supported_targets();
  for (const Target* target : targets) std::cout << target->name << ' ';
  std::cout << std::endl;
  for (int target; std::cin >> target;) {
    const auto function = read<std::string>();
    auto arrays = read_list(read_array);
    std::vector<uintptr_t> addresses;
    for (auto& array : arrays) addresses.push_back(reinterpret_cast<uintptr_t>(array.data()));
    const auto at = [&](int n) { return reinterpret_cast<double*>(addresses[n]); };
    if (function == "run") run_plan(*targets[target], addresses);
    else if (function == "add_gram") targets[target]->add_gram({at(0), read(), read(), at(1), 2});
    else if (function == "spline_moments")
      spline_moments({read(), read(), read(), read(), read(), read(), at(0), at(1), at(2), at(3),
                      at(4), at(5), at(6)},
                     2);
    else solve_banded({read(), read(), read(), read(), read<double>(), at(0), at(1), at(2)}, 2);
    for (auto& array : arrays) std::cout.write(array.data(), array.size());
    std::cout.flush();
  }
}
