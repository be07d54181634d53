#pragma once

#include <exception>

namespace lanewise::targets {

/// Leaves the work that was under way when tuning was told to stop.
struct Interrupted : std::exception {};

/// While it lives, the first Ctrl-C is only noted, and a second one ends the process as usual. A program that
/// handles or ignores SIGINT itself is left alone.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  [[nodiscard]] bool was_interrupted() const;

 private:
  int interrupts_before_;
  bool owns_handler_ = false;
};

}  // namespace lanewise::targets
