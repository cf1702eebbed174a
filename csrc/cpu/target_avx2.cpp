#ifdef __x86_64__
#define KAN_TARGET kAvx2
#define KAN_TARGET_NAME "avx2"
#define KAN_VECTOR_BYTES 32
#define KAN_FEATURES "avx2,fma"
#include "compile_target.h"
#endif
