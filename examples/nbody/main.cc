#include <cmath>

#include "examples/common/common.cuh"
#include "examples/nbody/simulation.h"

int main() {
  // Masses of 4 and 8, two apart, pull each other with 8 / 4 and 4 / 4.
  const auto result = accelerations({{0, 0, 0, 4}, {2, 0, 0, 8}});
  return report("nbody", std::abs(result[0].x - 2) < 1e-4f && std::abs(result[1].x + 1) < 1e-4f);
}
