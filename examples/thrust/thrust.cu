// Shuffles 0 to n - 1 with a device lambda, and sorts them back with Thrust.
#include <thrust/device_vector.h>
#include <thrust/equal.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include "examples/common/common.cuh"

int main() {
  constexpr unsigned n = 1 << 16;
  const thrust::counting_iterator<unsigned> first(0);
  thrust::device_vector<unsigned> keys(n);
  // An odd multiplier permutes the numbers below a power of two.
  thrust::transform(first, first + n, keys.begin(), [] __host__ __device__(unsigned i) { return i * 40503u % n; });
  thrust::sort(keys.begin(), keys.end());
  return report("thrust", thrust::equal(keys.begin(), keys.end(), first));
}
