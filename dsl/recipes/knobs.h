#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lanewise {

/// A value for each knob, by name.
using Settings = std::map<std::string, int64_t>;

/// The choices that a schedule function leaves to the tuner. Which knobs it asks for, and with which options,
/// may depend on its earlier choices.
class Knobs {
 public:
  struct Knob {
    std::string name;
    std::vector<int64_t> options;  // distinct, the default first
    int64_t chosen = 0;
  };

  explicit Knobs(Settings settings = {}) : settings_(std::move(settings)) {}

  /// The setting for `name` if it is one of `options`, and otherwise the first option.
  int64_t choose(const std::string& name, const std::vector<int64_t>& options);
  /// What has been asked for so far, in order.
  [[nodiscard]] const std::vector<Knob>& asked() const { return asked_; }

 private:
  Settings settings_;
  std::vector<Knob> asked_;
};

}  // namespace lanewise
