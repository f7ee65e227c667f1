#include "bias.h"

void add_bias(float *matrix, const float *bias, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            matrix[row * columns + column] += bias[column];
        }
    }
}
