#include "plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

namespace kan {

Plan::Plan(Family family_, Activation activation_, std::vector<Term> outputs,
           std::vector<std::vector<Term>> inputs_, std::vector<Term> weights)
    : family(std::move(family_)),
      recurrences(std::vector<float>(family.recurrence.begin(), family.recurrence.end()),
                  family.recurrence),
      activation(activation_),
      forward(!outputs.empty()),
      spread(forward ? std::move(outputs) : std::move(weights)),
      inputs(std::move(inputs_)) {
  if (family.kind == Kind::kSpline && (family.degree < 1 || family.degree > kMaxDegree))
    throw std::invalid_argument("the kernels take splines of degree 1 to 7");
  if (family.kind == Kind::kWavelet && (family.degree < 0 || family.degree > 2))
    throw std::invalid_argument("the kernels take wavelets of degree 0 to 2");

  std::set<int> used;
  std::map<std::pair<int, int>, int> dot_numbers;
  const auto note = [&](const Term& term) {
    used.insert(term.order);
    cotangents = std::max(cotangents, term.channel + 1);
    for (int factor : term.factors) points = std::max(points, factor + 1);
  };
  for (const Term& term : spread) note(term);
  for (const auto& terms : inputs) {
    for (const Term& term : terms) {
      note(term);
      dot_numbers[{term.order, term.channel}];
    }
  }
  if (used.empty() || *used.begin() < 0 || *used.rbegin() > kMaxOrder)
    throw std::invalid_argument("a plan needs terms whose orders lie from 0 to MAX_ORDER");
  orders.assign(used.begin(), used.end());
  plane_of_order.fill(-1);
  for (planes = 0; planes < int(orders.size()); ++planes) plane_of_order[orders[planes]] = planes;
  users.resize(orders.size());
  for (const Term& term : spread) users[plane_of_order[term.order]].terms.push_back(term);

  for (auto& [key, number] : dot_numbers) {
    number = int(dots.size());
    dots.push_back({key.first, key.second});
    Plane& plane = users[plane_of_order[key.first]];
    if (!plane.end_dot) plane.first_dot = number;
    plane.end_dot = number + 1;
  }
  for (auto& terms : inputs)
    for (Term& term : terms) term.dot = dot_numbers[{term.order, term.channel}];

  std::stable_sort(spread.begin(), spread.end(),
                   [](const Term& a, const Term& b) { return a.channel < b.channel; });
  for (int first = 0, end = 0; first < int(spread.size()); first = end) {
    const Term& term = spread[first];
    while (end < int(spread.size()) && spread[end].channel == term.channel) ++end;
    const bool bare = end == first + 1 && term.is_bare();
    channels.push_back({term.channel, bare ? plane_of_order[term.order] : planes++, first, end});
  }
}

}  // namespace kan
