#pragma once

#include "targets/runtime/driver.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {

/// A call that has passed its checks.
struct ReadyCall {
  const Contract& contract;
  const Variant& variant;
  const Module& module;
  Driver& driver;
  void* stream;
  CallArguments arguments;
  int64_t* inputs;  // as InputNumbers orders them
  int64_t& step;    // one of the inputs
  const int64_t* scalars;
};

/// Puts the variant's launches, and their workspace, on the stream.
void run_launches(const ReadyCall& call);

}  // namespace lanewise::runtime
