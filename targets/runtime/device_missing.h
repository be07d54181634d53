#pragma once

#include "ir/support/error.h"

namespace lanewise::runtime {

/// The machine has no device of some kind, or no driver for it. One that is there and fails is a plain
/// CallError.
struct DeviceMissing : CallError {
  using CallError::CallError;
};

}  // namespace lanewise::runtime
