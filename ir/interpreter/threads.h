#pragma once

#include "ir/interpreter/dispatch.h"

namespace lanewise::ir::interpreter {

/// Runs the blocks one after another, and in each the threads in turn from one barrier or shuffle to the
/// next.
void run_threads(const Dispatch& dispatch, Memory& memory);

}  // namespace lanewise::ir::interpreter
