#ifdef __x86_64__
#define KAN_TARGET kAvx512
#define KAN_TARGET_NAME "avx512"
#define KAN_VECTOR_BYTES 64
#define KAN_FEATURES "avx512f,avx512dq,avx512bw,avx512vl,avx2,fma"
#include "compile_target.h"
#endif
