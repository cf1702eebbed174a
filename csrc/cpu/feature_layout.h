// Where the values of one input's basis functions go, for a tile of rows.
#pragma once

#include "simd.h"

namespace kan {
namespace {

// A slot is one basis function; the base term, if any, has the last. Splines get a slot for each
// one that is alive in the row's span, or with `every_spline` for each one in the basis.
template <class T>
struct FeatureLayout {
  int curve_slots, slots;
  int stride;  // vectors from one vector of rows to the next: values are [vector][plane][slot]
  int plane_stride, slot_stride = 1;  // a basis that is not a spline may set all three otherwise
  int shift;                          // slot m of a row in span s is basis function s + m - shift
  int spans;

  FeatureLayout(const Job<T>& job, int planes, bool every_spline = false) {
    const bool local = job.is(Kind::kSpline) && !every_spline;
    shift = local ? job.plan.family.degree : 0;
    spans = local ? job.size + shift : 1;
    curve_slots = local ? shift + 1 : job.is(Kind::kWavelet) ? 0 : job.size;
    slots = curve_slots + job.plan.has_base();
    plane_stride = slots;
    stride = planes * slots;
  }
};

template <class T>
struct FeatureTask {
  const Job<T>& job;
  const FeatureLayout<T>& layout;
  const T* grid;  // this input's row
  const Vec<T>* x;
  int vectors;
  Vec<T>* values;
  Index<T>* spans;
  int inputs = 1;  // for splines, the lanes may instead be this many inputs, each with its own row
};

}  // namespace
}  // namespace kan
