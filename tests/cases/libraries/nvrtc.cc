// Compiles a kernel with NVRTC, and runs it through the driver API.
#include <cuda.h>
#include <cuda_runtime.h>
#include <nvrtc.h>

#include <vector>

int main() {
  nvrtcProgram program;
  size_t size;
  const char* source = "extern \"C\" __global__ void answer(int* p) { *p = 42; }";
  if (nvrtcCreateProgram(&program, source, "k.cu", 0, nullptr, nullptr) || nvrtcCompileProgram(program, 0, nullptr) ||
      nvrtcGetPTXSize(program, &size)) {
    return 1;
  }
  std::vector<char> ptx(size);
  CUmodule module;
  CUfunction kernel;
  CUdeviceptr result;
  void* arguments[] = {&result};
  int value = 0;
  const bool failed = nvrtcGetPTX(program, ptx.data()) || cudaFree(nullptr) || cuModuleLoadData(&module, ptx.data()) ||
                      cuModuleGetFunction(&kernel, module, "answer") || cuMemAlloc(&result, sizeof value) ||
                      cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr) ||
                      cuMemcpyDtoH(&value, result, sizeof value);
  return failed || value != 42;
}
