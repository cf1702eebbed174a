// Compiles the kernels for one instruction set. The including file defines:
//   KAN_TARGET, KAN_TARGET_NAME   the `Target` to define, and its name
//   KAN_VECTOR_BYTES              the width of a register
//   KAN_FEATURES                  optionally, the processor features to switch on
//
// Shared headers come before the features are switched on. Their inline functions and templates
// merge across files at link time, so they must stay baseline code; the kernels themselves are in
// an unnamed namespace.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "parallel.h"
#include "scratch.h"
#include "targets.h"

#define KAN_PRAGMA_TEXT(...) _Pragma(#__VA_ARGS__)
#define KAN_PRAGMA(...) KAN_PRAGMA_TEXT(__VA_ARGS__)

#if defined(KAN_FEATURES) && defined(__clang__)
KAN_PRAGMA(clang attribute push(__attribute__((target(KAN_FEATURES))), apply_to = function))
#elif defined(KAN_FEATURES)
KAN_PRAGMA(GCC target(KAN_FEATURES))
#endif

#include "gram.h"
#include "schedule.h"

const kan::Target kan::KAN_TARGET{KAN_TARGET_NAME, kan::run_job<float>, kan::run_job<double>,
                                  kan::add_gram};

#if defined(KAN_FEATURES) && defined(__clang__)
#pragma clang attribute pop
#endif
