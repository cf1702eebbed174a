// kan_fast._cuda. Python passes sizes, and the addresses of tensors that it has allocated.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "api.h"

namespace py = pybind11;
using namespace kan::gpu;

namespace {

using Addresses = std::vector<Address>;
using QueueFields = std::tuple<int, Address>;
using CallFields = std::tuple<int, Address, bool, int64_t, int, int, int, Address, Address, Address,
                              Address, Addresses, Addresses>;

template <class Struct, class Fields>
Struct unpack(const Fields& fields) {
  return std::apply([](const auto&... field) { return Struct{field...}; }, fields);
}

double* doubles(Address address) { return reinterpret_cast<double*>(address); }

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  const py::call_guard<py::gil_scoped_release> without_gil;  // a launch waits if the queue is full

  module.attr("MAX_ORDER") = kMaxOrder;
  module.attr("MAX_FACTORS") = kMaxFactors;
  module.attr("MAX_POLYNOMIALS") = kMaxPolynomials;
  module.def("driver_problem", &driver_problem);
  module.def("device_problem", &device_problem);

  py::class_<Plan>(module, "Plan", py::module_local())
      .def(py::init<std::string, int, Plan::Recurrence, std::string, std::string, Plan::Sum,
                    std::vector<Plan::Sum>, Plan::Sum>());

  module.def(
      "run",
      [](const Plan& plan, const CallFields& call, const Addresses& results,
         const Allocate& allocate) { run(plan, unpack<Call>(call), results, allocate); },
      without_gil);
  module.def(
      "point_gradients",
      [](const Plan& plan, const CallFields& call, Address result, int64_t row_stride) {
        point_gradients(plan, unpack<Call>(call), result, row_stride);
      },
      without_gil);
  module.def(
      "spline_moments",
      [](const QueueFields& queue, int degree, int inputs, int size, int new_size, int outputs,
         int chunks, int64_t count, const std::array<Address, 7>& at) {
        spline_moments(
            unpack<Queue>(queue),
            {degree, inputs, size, new_size, outputs, chunks, count, doubles(at[0]), doubles(at[1]),
             doubles(at[2]), doubles(at[3]), doubles(at[4]), doubles(at[5]), doubles(at[6])});
      },
      without_gil);
  module.def(
      "solve_banded",
      [](const QueueFields& queue, int inputs, int size, int width, int outputs, double pivot_floor,
         const std::array<Address, 4>& at) {
        solve_banded(unpack<Queue>(queue),
                     {inputs, size, width, outputs, pivot_floor, doubles(at[0]), doubles(at[1]),
                      doubles(at[2]), doubles(at[3])});
      },
      without_gil);
}
