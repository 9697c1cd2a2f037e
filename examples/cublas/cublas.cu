// Multiplies two matrices with cuBLAS, which cukiln downloads if the toolkit is its own.
#include <cublas_v2.h>

#include "examples/common/common.cuh"

int main() {
  constexpr int n = 64;
  const DeviceArray<float> a(std::vector<float>(n * n, 2.0f)), b(std::vector<float>(n * n, 3.0f));
  const DeviceArray<float> product(std::vector<float>(n * n, 0.0f));
  const float one = 1.0f, zero = 0.0f;
  cublasHandle_t handle;
  if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) return report("starting cuBLAS", false);
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a.data(), n, b.data(), n, &zero, product.data(), n);
  const bool is_right = product.to_host() == std::vector<float>(n * n, 6.0f * n);
  cublasDestroy(handle);
  return report("cublas", is_right);
}
