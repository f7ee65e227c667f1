// The backend's own shared library, which stands for a vendor's runtime.
#pragma once

#include <cstdint>

// Adds `bias` to each row of a row-major matrix.
void add_bias(float *matrix, const float *bias, int64_t rows, int64_t columns);
