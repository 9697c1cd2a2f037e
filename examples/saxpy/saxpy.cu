// y = a * x + y, one element for each thread.
#include "examples/common/common.cuh"

__global__ void saxpy(int n, float a, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

int main() {
  constexpr int n = 1 << 20, block = 256;
  const DeviceArray<float> x(std::vector<float>(n, 2.0f)), y(std::vector<float>(n, 1.0f));
  saxpy<<<(n + block - 1) / block, block>>>(n, 3.0f, x.data(), y.data());
  return report("saxpy", y.to_host() == std::vector<float>(n, 7.0f));
}
