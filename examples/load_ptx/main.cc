#include "examples/common/common.cuh"

int main(int argc, char** argv) {
  if (argc != 2) return report("usage: load_ptx FILE.ptx", false);
  cudaLibrary_t library;
  cudaKernel_t square;
  check(cudaLibraryLoadFromFile(&library, argv[1], nullptr, nullptr, 0, nullptr, nullptr, 0));
  check(cudaLibraryGetKernel(&square, library, "square"));

  const DeviceArray<int> values({1, 2, 3, 4});
  int* pointer = values.data();
  void* arguments[] = {&pointer};
  check(cudaLaunchKernel(square, 1, 4, arguments, 0, nullptr));
  return report("load_ptx", values.to_host() == std::vector<int>{1, 4, 9, 16});
}
