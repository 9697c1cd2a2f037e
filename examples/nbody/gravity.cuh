#pragma once

// The acceleration of a body towards another. `w` is the mass.
__device__ float3 pull(float4 body, float4 other);
