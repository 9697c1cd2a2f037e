#include <cuda_runtime.h>
#include <cudnn.h>

int main() {
  float values[2] = {-3, 4}, one = 1, zero = 0, *on_device;
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t tensor;
  cudnnActivationDescriptor_t relu;
  const bool failed = cudaMalloc(&on_device, sizeof values) || cudaMemcpy(on_device, values, sizeof values, cudaMemcpyDefault) ||
                      cudnnCreate(&handle) || cudnnCreateTensorDescriptor(&tensor) || cudnnCreateActivationDescriptor(&relu) ||
                      cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 1, 1, 2) ||
                      cudnnSetActivationDescriptor(relu, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0) ||
                      cudnnActivationForward(handle, relu, &one, tensor, on_device, &zero, tensor, on_device) ||
                      cudaMemcpy(values, on_device, sizeof values, cudaMemcpyDefault);
  return failed || values[0] != 0 || values[1] != 4;
}
