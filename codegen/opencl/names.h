#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace lanewise::codegen::opencl {

/// Hands out identifiers that look like the user's names, but clash neither with the language nor each other.
class Names {
 public:
  std::string claim(std::string_view wanted);

 private:
  std::unordered_map<std::string, int> uses_;
};

/// A format for printf that prints `text` as it stands, without the quotes.
std::string escaped_for_printf(std::string_view text);

}  // namespace lanewise::codegen::opencl
