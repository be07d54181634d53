#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace lanewise {

/// The steps of a schedule. Loops and tensors go by numbers that depend only on the computes and earlier
/// steps.
struct Trace {
  struct Ref {
    int id = 0;
    std::string name;
    bool operator==(const Ref&) const = default;
  };
  struct Step {
    std::string primitive;
    std::vector<Ref> tensors, loops;  // its arguments
    std::vector<int64_t> numbers;     // factors, a buffer count, or the order of a tile
    std::string word;                 // a thread axis, a scope, a precision or a kind of layout
    int64_t layout_elements = 0;
    bool slide = false;
    std::vector<Ref> new_tensors, new_loops;
    bool operator==(const Step&) const = default;
  };
  /// A stage as the schedule began: its tensor, and its loops outermost first.
  struct Stage {
    Ref tensor;
    std::vector<Ref> loops;
  };

  std::vector<Ref> tensors;  // as the schedule began
  std::vector<Stage> stages;
  std::vector<Step> steps;

  /// A Python function `schedule(s)` that applies the steps to a new Schedule.
  [[nodiscard]] std::string str() const;

  [[nodiscard]] std::string to_json() const;
  static Trace from_json(const std::string& text);
  void save(const std::filesystem::path& path) const;
  static Trace load(const std::filesystem::path& path);
};

}  // namespace lanewise
