#include "plan.h"

#include <algorithm>
#include <set>

namespace kan::gpu {
namespace {

// The position of `value` in `list`, to which it is added if new.
int position(std::vector<int>& list, int value) {
  const auto found = std::find(list.begin(), list.end(), value);
  if (found != list.end()) return int(found - list.begin());
  list.push_back(value);
  return int(list.size()) - 1;
}

Pass with_term(Pass pass, Term term) {
  term.channel = position(pass.channels, term.channel);
  term.result = position(pass.results, term.result);
  for (int& factor : term.factors) factor = position(pass.points, factor);
  pass.terms.push_back(term);
  return pass;
}

bool fits(const Pass& pass) {
  return pass.terms.size() <= kPassTerms && pass.points.size() <= kPassPoints &&
         pass.channels.size() <= kPassChannels && pass.results.size() <= kPassResults;
}

// A pass costs in proportion to its channels, so each channel's terms are kept together.
std::vector<Pass> cut_into_passes(std::vector<Term> terms) {
  std::stable_sort(terms.begin(), terms.end(),
                   [](const Term& a, const Term& b) { return a.channel < b.channel; });
  std::vector<Pass> passes;
  for (const Term& term : terms) {
    if (term.order > kMaxOrder || term.factors.size() > kMaxFactors)
      throw std::invalid_argument("a term's order or factors are past the CUDA kernels' limits");
    if (passes.empty() || !fits(with_term(passes.back(), term))) passes.emplace_back();
    passes.back() = with_term(passes.back(), term);
  }
  std::set<int> begun;
  for (Pass& pass : passes) {
    std::stable_sort(pass.terms.begin(), pass.terms.end(), [](const Term& a, const Term& b) {
      return std::tie(a.order, a.channel) < std::tie(b.order, b.channel);
    });
    for (size_t at = 0; at < pass.results.size(); ++at)
      if (!begun.insert(pass.results[at]).second) pass.resumed |= 1u << at;
  }
  return passes;
}

}  // namespace

Plan::Plan(const std::string& kind_name, int degree, const Recurrence& recurrence,
           const std::string& warp_name, const std::string& activation_name, const Sum& output_sum,
           const std::vector<Sum>& input_sums, const Sum& weight_sum)
    : kind(parse_kind(kind_name)),
      degree(degree),
      recurrence(recurrence),
      warp(parse_warp(warp_name)),
      activation(parse_activation(activation_name)),
      input_results(int(input_sums.size())) {
  std::vector<Term> output_terms, input_terms, weight_terms;
  for (const auto& [channel, order, factors, multiple] : output_sum)
    output_terms.push_back({channel, order, factors, multiple, channel});
  for (int result = 0; result < input_results; ++result)
    for (const auto& [channel, order, factors, multiple] : input_sums[result])
      input_terms.push_back({channel, order, factors, multiple, result});
  for (const auto& [channel, order, factors, multiple] : weight_sum)
    weight_terms.push_back({channel, order, factors, multiple, 0});
  outputs = cut_into_passes(output_terms);
  inputs = cut_into_passes(input_terms);
  weights = cut_into_passes(weight_terms);
}

}  // namespace kan::gpu
