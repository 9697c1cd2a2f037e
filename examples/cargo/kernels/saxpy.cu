extern "C" __global__ void saxpy(float a, const float* x, float* y, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) y[index] += a * x[index];
}
