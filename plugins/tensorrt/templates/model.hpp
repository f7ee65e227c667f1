// The model as TensorRT layers, written by Tenon.
#pragma once

#include "command.hpp"
{% if plugins %}#include "operators.hpp"
#include "plugin_layers.hpp"

{{ plugins }}{% endif %}
class Model : public {{ base }} {
public:
    using {{ base }}::{{ base }};

    static constexpr BuildOptions options{
        {{ tf32 }},  // TF32
        {{ workspace_bytes }},  // The workspace in bytes, or 0 for TensorRT's own limit
        {{ opt_level }},  // The optimisation level
    };

    static inline const Renamed renamed{{ renamed }};

    void define() {
{{ body }}
    }
};
