#include "om_format.h"
#include "core.h"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace stand_in {
namespace {

constexpr std::pair<const char *, aclDataType> TYPE_NAMES[] = {
    {"float32", ACL_FLOAT}, {"float64", ACL_DOUBLE}, {"float16", ACL_FLOAT16}, {"bfloat16", ACL_BF16},
    {"int8", ACL_INT8},     {"int16", ACL_INT16},    {"int32", ACL_INT32},     {"int64", ACL_INT64},
    {"uint8", ACL_UINT8},   {"uint16", ACL_UINT16},  {"uint32", ACL_UINT32},   {"uint64", ACL_UINT64},
    {"bool", ACL_BOOL}};

void parse_port(const std::string &line, Signature &signature) {
    std::istringstream words(line);
    std::string direction, word;
    if (!(words >> direction)) return;
    Port port{"", ACL_DT_UNDEFINED, {}};
    words >> port.name >> word;
    for (auto [name, type] : TYPE_NAMES)
        if (word == name) port.type = type;
    bool valid = port.type != ACL_DT_UNDEFINED && (direction == "input" || direction == "output");
    while (words >> word) {
        int64_t &length = port.shape.emplace_back();
        auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), length);
        valid &= error == std::errc() && !*end && length >= -1;
    }
    if (!valid || port.shape.size() > ACL_MAX_DIM_CNT)
        fail(ACL_ERROR_GE_FAILURE, "cannot parse the line: " + line);
    (direction == "input" ? signature.inputs : signature.outputs).push_back(port);
}

} // namespace

size_t Port::bytes() const {
    return std::count(shape.begin(), shape.end(), -1) ? 0 : product(shape) * size_of(type);
}

Signature parse_om(const std::string &text) {
    std::istringstream lines(text);
    std::string line;
    if (!std::getline(lines, line) || line != "stand-in model")
        fail(ACL_ERROR_INVALID_FILE, "not an offline model: it does not start with 'stand-in model'");
    Signature signature;
    while (std::getline(lines, line)) parse_port(line, signature);
    if (signature.outputs.empty()) fail(ACL_ERROR_GE_FAILURE, "the model has no outputs");
    return signature;
}

void run_om(const std::vector<View> &inputs, const std::vector<View> &outputs) {
    for (size_t k = 0; k < outputs.size(); ++k) {
        std::vector<double> sums(outputs[k].count(), k + 1);
        for (const View &input : inputs) {
            std::vector<double> values = read_all<double>(input);
            for (size_t i = 0; i < sums.size() && !values.empty(); ++i) sums[i] += values[i % values.size()];
        }
        write_all(outputs[k], sums);
    }
}

} // namespace stand_in
