// Sorts the rows of a tile by span, keeping their order. Those in one span form a run.
#pragma once

#include "tiles.h"

namespace kan {
namespace {

struct Runs {
  struct Run {
    int span, end;  // it ends before `rows[end]`, where the next begins
  };
  static constexpr int kSpareRows = 8;  // sorting writes this far past the last

  Run* list;
  int count;
  uint16_t* rows;
};

// For each byte, the places of its set bits, and how many there are.
struct SetBits {
  alignas(16) uint16_t places[256][8] = {};
  uint8_t counts[256] = {};

  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte)
      for (int bit = 0; bit < 8; ++bit)
        if (byte >> bit & 1) places[byte][counts[byte]++] = uint16_t(bit);
  }
};
constexpr SetBits kSetBits;

template <class T>
class RunSorter {
 public:
  RunSorter(Scratch& scratch, int spans, int most_rows)
      : spans_(spans),
        counts_(scratch.take<int>(spans)),
        ranks_(scratch.take<uint16_t>(most_rows)),
        keys_(scratch.take<Bytes>(ceil_div(most_rows, sizeof(Bytes)) + 1)) {
    fill_zero(counts_, spans);
  }

  // Spare lanes of the last vector must hold spans too.
  __attribute__((noinline)) void sort(const Index<T>* spans, int rows, Runs& runs) const {
    runs.count = 0;
    if (spans_ == 1) {
      for (int row = 0; row < rows; ++row) runs.rows[row] = uint16_t(row);
      runs.list[runs.count++] = {0, rows};
    } else if (spans_ <= kMostSifted) {
      sift(spans, rows, runs);
    } else {
      count(reinterpret_cast<const Integer<T>*>(spans), rows, runs);
    }
    runs.rows[rows] = 0;  // the kernels look one ahead
  }

 private:
  static constexpr int L = kLanes<T>;
  static constexpr int kMostSifted = 31;

  // One pass over the rows for each span that has any. With few spans that beats counting, where
  // neighbouring rows keep meeting at one counter.
  void sift(const Index<T>* spans, int rows, Runs& runs) const {
    typedef uint16_t Rows __attribute__((vector_size(16)));
    auto* keys = reinterpret_cast<int8_t*>(keys_);
    Index<T> seen{};
    for (int v = 0; v * L < rows; ++v) {
      seen |= (Index<T>{} + 1) << spans[v];
      store_bytes<T>(keys + v * L, spans[v]);
    }
    std::memset(keys + rows, -1, sizeof(Bytes));
    uint32_t present = 0;
    KAN_UNROLL
    for (int lane = 0; lane < L; ++lane) present |= uint32_t(seen[lane]);

    uint16_t *sorted = runs.rows, *next = sorted;
    Runs::Run* run = runs.list;
    for (const Bytes *begin = keys_, *end = begin + ceil_div(rows, 16); present;
         present &= present - 1) {
      const int span = __builtin_ctz(present);
      const uint16_t* start = next;
      Rows first{};
      for (const Bytes* group = begin; group != end; ++group) {
        const unsigned bits = sign_bits(*group == int8_t(span));
        for (unsigned byte : {bits & 255, bits >> 8}) {
          const Rows found = first + *reinterpret_cast<const Rows*>(kSetBits.places[byte]);
          std::memcpy(next, &found, sizeof found);
          next += kSetBits.counts[byte];
          first += 8;
        }
      }
      if (next != start) *run++ = {span, int(next - sorted)};
    }
    runs.count = int(run - runs.list);
  }

  void count(const Integer<T>* span_of_row, int rows, Runs& runs) const {
    int* counts = counts_;
    uint16_t *sorted = runs.rows, *ranks = ranks_;
    for (int row = 0; row < rows; ++row) ranks[row] = uint16_t(counts[span_of_row[row]]++);
    Runs::Run* run = runs.list;
    const bool by_span = spans_ <= rows;  // whichever walk is shorter meets every run
    for (int n = 0; n < (by_span ? spans_ : rows); ++n) {
      run->span = by_span ? n : int(span_of_row[n]);
      run += by_span ? counts[n] > 0 : ranks[n] == 0;
    }
    runs.count = int(run - runs.list);
    for (int n = 0, end = 0; n < runs.count; ++n)
      runs.list[n].end = end += std::exchange(counts[runs.list[n].span], end);
    for (int row = 0; row < rows; ++row)
      sorted[counts[span_of_row[row]] + ranks[row]] = uint16_t(row);
    for (int n = 0; n < runs.count; ++n) counts[runs.list[n].span] = 0;
  }

  int spans_;
  int* counts_;      // by span; zero between sorts
  uint16_t* ranks_;  // of each row in its run
  Bytes* keys_;      // each row's span
};

}  // namespace
}  // namespace kan
