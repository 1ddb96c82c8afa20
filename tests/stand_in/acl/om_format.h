// The text that stands in for an .om file.
#pragma once

#include "view.h"

namespace stand_in {

struct Port {
    std::string name;
    aclDataType type;
    Shape shape;

    // Zero if a dimension is -1.
    size_t bytes() const;
};

struct Signature {
    std::vector<Port> inputs, outputs;
};

Signature parse_om(const std::string &text);
// Element i of output k is k + 1, plus each input's element i modulo its length.
void run_om(const std::vector<View> &inputs, const std::vector<View> &outputs);

} // namespace stand_in
