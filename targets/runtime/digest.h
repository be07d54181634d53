#pragma once

#include <string>
#include <string_view>

namespace lanewise::runtime {

/// A 128-bit hash, in hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace lanewise::runtime
