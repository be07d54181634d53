#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dsl/schedule/schedule.h"
#include "tests/support/guarded_array.h"

// Checks that a schedule gives the answer of its definition:
//
//   expect_correct(s);
//   expect_correct(s, {.sizes = {{"n", 37}}, .runners = interpreters()});
namespace lanewise::testing {

/// Each is a target to build for and run on ("host", "host:gfx942", "opencl", "cuda"), "simulate:TARGET" for
/// the interpreter, or "build:TARGET" to compile and no more.
using Runners = std::vector<std::string>;

/// With asynchronous copies at wave 32, and at wave 64.
Runners interpreters();
/// The host at both wave sizes, and each kind of device that is present.
Runners compiled_targets();
/// Both of those, or else the comma-separated list in LANEWISE_TEST_RUNNERS.
Runners default_runners();

struct CheckOptions {
  std::map<std::string, int64_t> sizes;  // of each size_var, by name
  Runners runners = default_runners();
  /// Inputs and scalars are whole numbers from -3 to 3, or 0 to 6 if unsigned.
  uint64_t seed = 1;
  /// Or else, by name, these functions of an element's row-major position.
  std::map<std::string, std::function<double(int64_t)>> inputs;
  /// A float may be off by this share of 1 + |the right value|. By default it is 0 where nothing in the
  /// definition rounded, and otherwise suits the output's type.
  std::optional<double> tolerance;
  Placement placement = Placement::packed;
  bool in_place = false;  // passes one array for each in-place pair
};

/// Fails, saying where and how, if a runner throws, gives a wrong element, or writes outside the outputs.
::testing::AssertionResult is_correct(const Schedule& schedule, const CheckOptions& options = {});
void expect_correct(const Schedule& schedule, const CheckOptions& options = {});

/// Which element `runner` gets wrong, or nothing. Its errors are thrown.
std::string fault_on(const Schedule& schedule, const CheckOptions& options, const std::string& runner);

/// What the definition gives for each argument, with the inputs that `options` describes.
Reference reference_for(const Schedule& schedule, const CheckOptions& options = {});

}  // namespace lanewise::testing
