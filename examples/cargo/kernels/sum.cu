#include "square.cuh"

static __device__ int total;

static __global__ void add_squares() { atomicAdd(&total, square(threadIdx.x + 1)); }

// The sum of the first `count` squares, or -1 after a CUDA error.
extern "C" int sum_of_squares(int count) {
  int result = 0;
  cudaMemcpyToSymbol(total, &result, sizeof result);
  add_squares<<<1, count>>>();
  cudaMemcpyFromSymbol(&result, total, sizeof result);
  return cudaGetLastError() == cudaSuccess ? result : -1;
}
