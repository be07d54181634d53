#pragma once

#include <optional>
#include <string>

#include "targets/runtime/variant.h"

namespace lanewise::runtime {

/// The room that a launch's pointers, scalars, sizes, strides and tensor maps take.
int64_t parameter_bytes(const Launch& launch);

/// Says which launch takes more than the `most_bytes` that `owner` allows, if one does.
std::optional<std::string> excess_parameters(const Variant& variant, int64_t most_bytes,
                                             std::string_view owner);

}  // namespace lanewise::runtime
