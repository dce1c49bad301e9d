#include "third_party/gpus/cuda/include/cuda.h"
#include "third_party/nccl/nccl.h"

__global__ void square(float* values) { values[threadIdx.x] *= values[threadIdx.x]; }

extern "C" void tiny_square(float* values, int count) { square<<<1, count>>>(values); }

// A library that names this call is a CUDA build to the factory.
extern "C" const char* tiny_driver_call() { return "cuDevicePrimaryCtxRetain"; }

extern "C" int tiny_nccl_version() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}
