#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "ir/interpreter/code.h"
#include "ir/interpreter/memory.h"

namespace lanewise::ir::interpreter {

/// One run of one launch.
struct Dispatch {
  const Launch& launch;
  const Code& code;
  const Grid& grid;
  std::span<const Place* const> places;  // for each of Code::buffers
  std::span<const Value> parameters;     // for each of Launch::parameters
  int wave_size;
  const std::function<void(std::string_view)>& print;

  [[nodiscard]] const Place& place_of(const Expr& read) const {
    return *places[code.number_of(read->buffer)];
  }
};

}  // namespace lanewise::ir::interpreter
