#define KAN_TARGET kBaseline
#ifdef __aarch64__
#define KAN_TARGET_NAME "neon"
#else
#define KAN_TARGET_NAME "baseline"
#endif
#define KAN_VECTOR_BYTES 16
#include "compile_target.h"
