#include "examples/nbody/simulation.h"

#include "examples/common/common.cuh"
#include "examples/nbody/gravity.cuh"

static __global__ void accelerate(const float4* bodies, int n, float3* result) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float3 total = {0, 0, 0};
  for (int j = 0; j < n; ++j) {
    const float3 part = pull(bodies[i], bodies[j]);
    total = {total.x + part.x, total.y + part.y, total.z + part.z};
  }
  result[i] = total;
}

std::vector<float3> accelerations(const std::vector<float4>& bodies) {
  const int n = bodies.size(), block = 128;
  const DeviceArray<float4> input(bodies);
  const DeviceArray<float3> result{std::vector<float3>(n)};
  accelerate<<<(n + block - 1) / block, block>>>(input.data(), n, result.data());
  return result.to_host();
}
