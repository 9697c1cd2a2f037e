#include "examples/nbody/gravity.cuh"

// Keeps the pull of a body on itself finite.
__constant__ float softening = 1e-9f;

__device__ float3 pull(float4 body, float4 other) {
  const float3 offset = {other.x - body.x, other.y - body.y, other.z - body.z};
  const float inverse = rsqrtf(offset.x * offset.x + offset.y * offset.y + offset.z * offset.z + softening);
  const float scale = other.w * inverse * inverse * inverse;
  return {offset.x * scale, offset.y * scale, offset.z * scale};
}
