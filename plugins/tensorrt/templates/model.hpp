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

    // The GPUs that TensorRT-RTX builds for, as 86 stands for 8.6. None means the one present.
    static inline const std::vector<int32_t> compute_capabilities{{ compute_capabilities }};

    static inline const Renamed renamed{{ renamed }};
{% if checks %}
    static void check_sizes(const Arrays& given) {
{{ checks }}
    }
{% endif %}
    void define() {
{{ body }}
    }
};
