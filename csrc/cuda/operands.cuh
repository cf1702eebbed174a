// A call and one of its passes, in the form that a kernel takes by value.
#pragma once

#include "lanes.cuh"

namespace kan::gpu {

template <class T>
struct Layer {
  const T* x;             // (rows, inputs)
  const T* grid;          // (inputs, *)
  const T* coefficients;  // (inputs, size, outputs)
  const T* scale;         // (inputs, outputs), or null
  const T* base;          // (inputs, outputs), or null
  int64_t rows;
  int inputs, size, outputs;
  Activation activation;
  bool aligned;  // whether each row of the weights and cotangents starts on 16 bytes

  Layer(const Plan& plan, const Call& call)
      : x(reinterpret_cast<const T*>(call.points.at(0))),
        grid(reinterpret_cast<const T*>(call.grid)),
        coefficients(reinterpret_cast<const T*>(call.coefficients)),
        scale(reinterpret_cast<const T*>(call.scale)),
        base(reinterpret_cast<const T*>(call.base)),
        rows(call.rows),
        inputs(call.inputs),
        size(call.size),
        outputs(call.outputs),
        activation(plan.activation) {
    Address bits = call.coefficients | call.scale | call.base | outputs * sizeof(T);
    for (Address cotangent : call.cotangents) bits |= cotangent;
    aligned = bits % sizeof(Pack<T>) == 0;
  }

  int packs() const { return int(ceil_div(outputs, Pack<T>::kSize)); }

  KAN_DEVICE const T* coefficient_row(int input, int m) const {
    return coefficients + (int64_t(input) * size + m) * outputs;
  }

  KAN_DEVICE int64_t edge_row(int input) const { return int64_t(input) * outputs; }
};

// Calls body(Layer<T>) in the call's precision.
template <class Body>
void with_layer(const Plan& plan, const Call& call, Body body) {
  call.is_double ? body(Layer<double>(plan, call)) : body(Layer<float>(plan, call));
}

template <class T>
struct Terms {
  struct Entry {
    T multiple;
    uint8_t channel, order, result, factor_count, factors[kMaxFactors];
  };

  int count, order, channels, result_count;
  uint32_t resumed;
  const T* points[kPassPoints];        // (rows, inputs)
  const T* cotangents[kPassChannels];  // (rows, outputs)
  T* results[kPassResults];
  Entry entries[kPassTerms];

  Terms(const Pass& pass, const Call& call, const Address* all_results)
      : count(int(pass.terms.size())),
        order(pass.order()),
        channels(int(pass.channels.size())),
        result_count(int(pass.results.size())),
        resumed(pass.resumed) {
    for (size_t p = 0; p < pass.points.size(); ++p)
      points[p] = reinterpret_cast<const T*>(call.points.at(pass.points[p]));
    for (int c = 0; c < channels && !call.cotangents.empty(); ++c)
      cotangents[c] = reinterpret_cast<const T*>(call.cotangents.at(pass.channels[c]));
    for (int r = 0; r < result_count; ++r)
      results[r] = reinterpret_cast<T*>(all_results[pass.results[r]]);
    for (int t = 0; t < count; ++t) {
      const Term& term = pass.terms[t];
      entries[t] = {T(term.multiple),     uint8_t(term.channel),        uint8_t(term.order),
                    uint8_t(term.result), uint8_t(term.factors.size()), {}};
      std::copy(term.factors.begin(), term.factors.end(), entries[t].factors);
    }
  }

  // Term t's multiple times its factors, at an offset into the points.
  KAN_DEVICE T amplitude(int t, int64_t at) const {
    T product = entries[t].multiple;
#pragma unroll 1
    for (int f = 0; f < entries[t].factor_count; ++f)
      product *= __ldg(points[entries[t].factors[f]] + at);
    return product;
  }

  KAN_DEVICE void write(int result, int64_t at, T value) const {
    results[result][at] = resumed >> result & 1 ? results[result][at] + value : value;
  }
};

}  // namespace kan::gpu
