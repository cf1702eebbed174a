// The step that all edge kernels share: one thread evaluates a pass's terms at one (row, input).
#pragma once

#include "bases.cuh"

namespace kan::gpu {

// A pass, and the layout of its tile in shared memory. Each (row, input) pair of the tile has a
// strip of: `slots()` values per channel, the activation's derivatives, and the basis's scratch.
template <class T, class Basis>
struct Work {
  Layer<T> layer;
  Basis basis;
  Terms<T> terms;

  // The window's functions, then the base activation.
  KAN_INLINE int slots() const { return basis.live() + 1; }
  KAN_INLINE int activation_start() const { return terms.channels * slots(); }
  KAN_INLINE int scratch_start() const { return activation_start() + terms.order + 1; }
  KAN_INLINE int strip_size() const { return scratch_start() + basis.scratch_size(); }

  // Calls use(window, activation's derivative, begin, end) for each run of terms that have one
  // order and channel. The span is searched once, and each order evaluated once.
  template <class Use>
  KAN_DEVICE void each_run(int input, T x, int span, Strip<T> strip, Use use) const {
    const Strip<T> activation = strip.from(activation_start());
    if (layer.base) {
      activation_derivatives<kMaxOrder, T, DeviceMath>(
          layer.activation, x, terms.order, [&](int n, T value) { activation[n] = value; });
    }
    basis.visit(layer.grid, input, x, span, strip.from(scratch_start()), [&](auto& window) {
#pragma unroll 1
      for (int begin = 0; begin < terms.count;) {
        const int order = terms.entries[begin].order;
        window.prepare(order);
        const T slope = layer.base ? activation[order] : T(0);
#pragma unroll 1
        do {
          int end = begin + 1;
          while (end < terms.count && terms.entries[end].order == order &&
                 terms.entries[end].channel == terms.entries[begin].channel)
            ++end;
          use(window, slope, begin, end);
          begin = end;
        } while (begin < terms.count && terms.entries[begin].order == order);
      }
    });
  }

  // Writes what each live weight is multiplied by in each channel, and returns the window's start.
  KAN_DEVICE int write_features(int64_t row, int input, Strip<T> strip) const {
    const int64_t at = row * layer.inputs + input;
    const T x = __ldg(layer.x + at);
    const int span = basis.locate(layer.grid, input, x);
    unsigned begun = 0;  // a bit per channel
    each_run(input, x, span, strip, [&](const auto& window, T activation, int begin, int end) {
      T amplitude = 0;
#pragma unroll 1
      for (int t = begin; t < end; ++t) amplitude += terms.amplitude(t, at);
      const int channel = terms.entries[begin].channel;
      const Strip<T> features = strip.from(channel * slots());
      const bool adds = begun >> channel & 1;
      begun |= 1u << channel;
      const auto put = [&](int slot, T value) {
        features[slot] = (adds ? features[slot] : T(0)) + amplitude * value;
      };
      window.each(put);
      put(basis.live(), activation);
    });
    return basis.first(span);
  }
};

// Calls body(Work) for each pass and each part of the basis, in order.
template <class T, class Body>
void each_pass(Layer<T> layer, const Plan& plan, const std::vector<Pass>& passes, const Call& call,
               const Address* results, Body body) {
  each_basis_part<T>(plan, layer.size, [&](auto basis, bool is_first) {
    if (!is_first) layer.base = nullptr;
    for (const Pass& pass : passes) {
      Work<T, decltype(basis)> work{layer, basis, {pass, call, results}};
      if (!is_first) work.terms.resumed = ~0u;
      body(work);
    }
  });
}

// A block's rows and inputs. Rows vary fastest, so that a warp searches one input's knots.
struct Tile {
  int rows, inputs;

  KAN_INLINE int pairs() const { return rows * inputs; }
};

// The most pairs that a block can hold.
inline int pair_capacity(size_t shared_bytes, size_t bytes_per_pair) {
  return up_to(shared_bytes / bytes_per_pair, kThreads);
}

// A tile for kernels whose pairs are independent: eight inputs or all of a few, so that whole
// sectors of x are read, and fewer rows if the device would otherwise have idle multiprocessors.
inline Tile independent_tile(int64_t rows, int inputs, int capacity, int64_t wanted_blocks) {
  const int across = up_to(inputs <= 16 ? inputs : 8, capacity);
  const int64_t spread = ceil_div(rows * ceil_div(inputs, across), wanted_blocks);
  return {up_to(std::min(spread, rows), capacity / across), across};
}

// The part of a tile that lies inside x, for block number `block` of `block_count`.
struct Placement {
  int64_t first_row;
  int first_input, rows, inputs;

  template <class T>
  KAN_DEVICE Placement(const Layer<T>& layer, Tile tile, int64_t block) {
    const int across = (layer.inputs - 1) / tile.inputs + 1;
    first_row = block / across * tile.rows;
    first_input = int(block % across) * tile.inputs;
    rows = extent(first_row, tile.rows, layer.rows);
    inputs = extent(first_input, tile.inputs, layer.inputs);
  }

  template <class T>
  static int64_t block_count(const Layer<T>& layer, Tile tile) {
    return ceil_div(layer.rows, tile.rows) * ceil_div(layer.inputs, tile.inputs);
  }
};

}  // namespace kan::gpu
