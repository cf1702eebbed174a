// The lower triangle of rows^T rows: most of the work in a Gauss-Newton step.
#pragma once

#include "simd.h"

namespace kan {
namespace {

// Rows are copied into panels, [panel][row][kWidth], which serve as both factors of the product.
class Gram {
 public:
  explicit Gram(const GramJob& job)
      : job_(job),
        panels_(ceil_div(job.columns, kWidth)),
        packed_(Scratch().take<double>(panels_ * kChunk * kWidth)) {}

  // Each entry belongs to one task and is summed in row order, so results repeat bit for bit.
  void add() {
    const int threads = job_.rows * job_.columns * job_.columns > kThreadedWork ? job_.threads : 1;
    const int64_t blocks = ceil_div(panels_, kBlock);
    for (int64_t first = 0; first < job_.rows; first += kChunk) {
      const int rows = at_most(job_.rows - first, kChunk);
      parallel_for(ceil_div(rows, kPackedRows), threads, [&](int64_t task) {
        const int begin = int(task) * kPackedRows;
        pack(first, begin, at_most(begin + kPackedRows, rows));
      });
      parallel_for(blocks * blocks, threads, [&](int64_t task) {
        if (task % blocks <= task / blocks) add_block(task / blocks, task % blocks, rows);
      });
    }
  }

 private:
  using V = Vec<double>;
  static constexpr int L = kLanes<double>;
  static constexpr int kVectors = 3, kWidth = kVectors * L;  // a tile is kHeight x kWidth
  static constexpr int kHeight = L > 2 ? L : kRegisters == 32 ? 6 : 3;
  static constexpr int kDepth = 128;           // rows for which a panel fits the first-level cache
  static constexpr int kChunk = 4 * kDepth;    // rows packed at a time
  static constexpr int kBlock = 120 / kWidth;  // panels along the side of a task
  static constexpr int kPackedRows = 16;
  static constexpr int64_t kThreadedWork = 1 << 21;

  double* panel(int64_t number, int row) const { return packed_ + (number * kChunk + row) * kWidth; }

  void pack(int64_t first, int begin, int end) const {
    for (int64_t column = 0; column < panels_ * kWidth; column += L) {
      const int lanes = at_most(job_.columns - column, L);
      for (int row = begin; row < end; ++row)
        store(panel(column / kWidth, row) + column % kWidth,
              lanes > 0 ? load(job_.matrix + (first + row) * job_.columns + column, lanes) : V{});
    }
  }

  void add_block(int64_t down, int64_t across, int rows) const {
    const int64_t bottom = std::min((down + 1) * kBlock * kWidth, job_.columns);
    const int64_t right = std::min((across + 1) * kBlock, panels_);
    for (int row = 0; row < rows; row += kDepth)
      for (int64_t left = across * kBlock; left < right; ++left)
        for (int64_t top = std::max(down * kBlock, left) * kWidth; top < bottom; top += kHeight)
          add_tile(top, left * kWidth, panel(top / kWidth, row) + top % kWidth, panel(left, row),
                   at_most(rows - row, kDepth));
  }

  void add_tile(int64_t top, int64_t left, const double* a, const double* b, int rows) const {
    V sums[kHeight][kVectors] = {};
    for (int row = 0; row < rows; ++row, a += kWidth, b += kWidth) {
      V across[kVectors];
      KAN_UNROLL
      for (int v = 0; v < kVectors; ++v) across[v] = load(b + v * L);
      KAN_UNROLL
      for (int h = 0; h < kHeight; ++h) {
        KAN_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[h][v] += a[h] * across[v];
      }
    }
    KAN_UNROLL
    for (int h = 0; h < kHeight; ++h) {
      KAN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int lanes = at_most(job_.columns - left - v * L, L);
        if (top + h >= job_.columns || lanes <= 0) continue;
        double* to = job_.gram + (top + h) * job_.columns + left + v * L;
        store(to, load(to, lanes) + sums[h][v], lanes);
      }
    }
  }

  const GramJob& job_;
  const int64_t panels_;
  double* const packed_;
};

void add_gram(const GramJob& job) { Gram(job).add(); }

}  // namespace
}  // namespace kan
