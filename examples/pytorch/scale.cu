#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

static __global__ void scale_kernel(const float* input, float* output, float factor, int64_t count) {
  int64_t index = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (index < count) output[index] = factor * input[index];
}

static at::Tensor scale(const at::Tensor& tensor, double factor) {
  TORCH_CHECK(tensor.is_cuda() && tensor.is_contiguous());
  at::Tensor result = at::empty_like(tensor);
  int64_t count = tensor.numel();
  scale_kernel<<<count / 256 + 1, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
      tensor.const_data_ptr<float>(), result.mutable_data_ptr<float>(), factor, count);
  return result;
}

TORCH_LIBRARY(example, library) { library.def("scale", scale); }
