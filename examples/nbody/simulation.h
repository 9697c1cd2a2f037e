#pragma once

#include <vector_types.h>

#include <vector>

// The acceleration of each body. `w` is the mass.
std::vector<float3> accelerations(const std::vector<float4>& bodies);
