// The model, written by Tenon. Each call takes the format of its result, then its operands.
#pragma once

#include <limits>

#include "loops.hpp"

{{ idioms }}inline void build_model(Network& net) {
{{ body }}
}
