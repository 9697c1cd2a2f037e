// Sums an array: shuffles within each warp, shared memory within each block, and one atomic for each block.
#include "examples/common/common.cuh"

using Sum = unsigned long long;

__device__ Sum warp_sum(Sum value) {
  for (int offset = warpSize / 2; offset > 0; offset /= 2) value += __shfl_down_sync(~0u, value, offset);
  return value;
}

__global__ void sum(const unsigned* values, int n, Sum* total) {
  __shared__ Sum warp_totals[32];
  Sum own = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) own += values[i];
  own = warp_sum(own);
  if (threadIdx.x % warpSize == 0) warp_totals[threadIdx.x / warpSize] = own;
  __syncthreads();
  if (threadIdx.x < warpSize) {
    own = warp_sum(threadIdx.x < blockDim.x / warpSize ? warp_totals[threadIdx.x] : 0);
    if (threadIdx.x == 0) atomicAdd(total, own);
  }
}

int main() {
  constexpr int n = 1'000'003;
  std::vector<unsigned> values(n);
  for (int i = 0; i < n; ++i) values[i] = i;
  const DeviceArray<unsigned> input(values);
  const DeviceArray<Sum> total(std::vector<Sum>(1, 0));
  sum<<<128, 256>>>(input.data(), n, total.data());
  return report("reduction", total.to_host()[0] == Sum(n) * (n - 1) / 2);
}
