// kan_fast._cpu: addresses and sizes in, nothing of torch's.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <tuple>

#include "call.h"
#include "refit.h"
#include "targets.h"

namespace py = pybind11;

namespace kan {
namespace {

using TermList = std::vector<std::tuple<int, int, std::vector<int>, double>>;

std::atomic<const Target*> active_target;

std::vector<Term> to_terms(const TermList& list) {
  std::vector<Term> terms;
  for (const auto& [channel, order, factors, multiple] : list)
    terms.push_back({channel, order, factors, multiple});
  return terms;
}

Plan make_plan(const std::string& kind, int degree,
               const std::vector<std::array<double, 3>>& recurrence, const std::string& warp,
               double frequency, const std::string& activation, const TermList& outputs,
               const std::vector<TermList>& inputs, const TermList& weights) {
  Family family{parse_kind(kind), degree, {}, parse_warp(warp), frequency};
  for (const auto& step : recurrence)
    family.recurrence.insert(family.recurrence.end(), step.begin(), step.end());
  std::vector<std::vector<Term>> sums;
  for (const TermList& list : inputs) sums.push_back(to_terms(list));
  return {family, parse_activation(activation), to_terms(outputs), sums, to_terms(weights)};
}

void run(const Plan& plan, std::vector<uintptr_t> addresses, int points, int cotangents,
         int64_t rows, int64_t inputs, int size, int64_t outputs, int64_t row_stride,
         bool is_double, int threads) {
  const Call call{std::move(addresses), points, cotangents, rows, inputs, size, outputs,
                  row_stride,           threads};
  const py::gil_scoped_release unlocked;
  if (is_double) active_target.load()->run(make_job<double>(plan, call));
  else active_target.load()->run(make_job<float>(plan, call));
}

void add_gram(uintptr_t matrix, int64_t rows, int64_t columns, uintptr_t gram, int threads) {
  const py::gil_scoped_release unlocked;
  active_target.load()->add_gram({reinterpret_cast<const double*>(matrix), rows, columns,
                                  reinterpret_cast<double*>(gram), threads});
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Target* target : supported_targets()) names.push_back(target->name);
  return names;
}

void use_instruction_set(const std::string& name) {
  for (const Target* target : supported_targets())
    if (name == target->name) return active_target.store(target);
  throw std::invalid_argument("this processor cannot run '" + name + "'");
}

}  // namespace
}  // namespace kan

PYBIND11_MODULE(_cpu, module) {
  using namespace kan;
  active_target = supported_targets().front();
  module.attr("MAX_ORDER") = kMaxOrder;
  py::class_<Plan>(module, "Plan", py::module_local()).def(py::init(&make_plan)).def("run", &run);
  module.def("instruction_sets", &instruction_sets, "Those this processor has, fastest first.");
  module.def("instruction_set", [] { return active_target.load()->name; }, "The one in use.");
  module.def("use_instruction_set", &use_instruction_set);
  module.def("add_gram", &add_gram);
  bind_refit(module);
}
