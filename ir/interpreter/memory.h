#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/interpreter/value.h"
#include "ir/program.h"

// Shared and global memory, with the record of accesses that finds races.
//
// Time is cut into eras, and accesses of different threads are ordered only if their eras differ. For shared
// memory an era lasts from one barrier to the next, and for global memory it is a whole launch.
namespace lanewise::ir::interpreter {

/// The threads of a launch, numbered block by block.
struct Grid {
  std::string launch;
  std::array<int64_t, 3> blocks{}, threads{};

  [[nodiscard]] int64_t block_size() const { return threads[0] * threads[1] * threads[2]; }
  /// "block (1, 0, 0), thread (5, 0, 0)"
  [[nodiscard]] std::string describe(int64_t thread) const;
};

/// The coordinates of the `number`th point of a box, x varying fastest.
std::array<int64_t, 3> coordinates_of(int64_t number, const std::array<int64_t, 3>& extents);

/// The memory behind one buffer, or behind the two of an in-place pair.
struct Storage {
  struct History {
    uint32_t write_era = 0, writer = 0;
    uint32_t read_era = 0, reader = 0;
    bool in_flight = false;
    bool is_atomic = false;  // the last write, which any number of threads may have joined in
  };

  int64_t first = 0, last = -1;  // the offsets that it spans
  std::byte* data = nullptr;     // of an argument; the rest have `values`
  std::vector<Value> values;
  std::vector<History> history;                // none for an input
  std::unordered_map<int64_t, int64_t> cells;  // a strided output's place in `history` for each offset
  /// The writer of each (era, cell) that another thread had read before. It is known only afterwards, so a
  /// second run gives those reads their poison.
  std::map<std::pair<uint32_t, int64_t>, uint32_t> contested;
};

/// A buffer, as one launch sees it.
struct Place {
  Buffer buffer;
  const Grid* grid = nullptr;
  Storage* storage = nullptr;  // null for a local buffer
  bool is_input = false;
  uint32_t number = 0;
  /// The other shared buffers that have bytes in common with it, and how many bytes before it each starts.
  std::vector<std::pair<const Place*, int64_t>> overlaps;
};

/// A finding, before the thread that made it is named.
struct Fault {
  std::string what;
};

class Memory {
 public:
  Place& add_place(Place place);

  void begin_launch() { launch_era_ = ++era_; }
  void begin_era() { warpgroup_eras_.fill(block_era_ = ++era_); }
  /// For the threads with this z alone.
  void begin_warpgroup_era(size_t warpgroup) { warpgroup_eras_[warpgroup] = ++era_; }

  /// Throws Fault unless `lanes` elements from `offset` are in the buffer, and aligned.
  static void check(const Place& place, int64_t offset, int lanes, bool is_write);
  Value read(const Place& place, int64_t offset, uint32_t thread);
  /// Throws Fault for a race with another write, or for poison that reaches an output.
  void write(const Place& place, int64_t offset, Value value, uint32_t thread);
  /// These race only with accesses that are not atomic.
  Value read_atomically(const Place& place, int64_t offset, uint32_t thread);
  void write_atomically(const Place& place, int64_t offset, Value value, uint32_t thread);
  void begin_copy(const Place& place, int64_t offset, uint32_t thread);
  void complete_copy(const Place& place, int64_t offset, Value value, uint32_t thread);
  /// TMA's writes, which mbarriers order and barriers do not.
  static void begin_transfer(const Place& place, int64_t offset, uint32_t thread);
  static void complete_transfer(const Place& place, int64_t offset, Value value);

  /// The bits of a value that `use` cannot do without. Throws Fault for poison.
  int64_t defined(const Value& value, std::string_view use) const {
    if (value.poisoned()) throw Fault{std::string(use) + " depends on " + explain(value)};
    return value.bits;
  }

 private:
  /// A write to shared memory ends the life of whatever else had those bytes.
  void overwrite_overlaps(const Place& place, int64_t offset, uint32_t thread) const;
  /// "an uninitialised value, read from ..."
  [[nodiscard]] std::string explain(Value poisoned) const;
  [[nodiscard]] uint32_t era_of(const Place& place) const {
    return place.buffer->space == Space::shared ? era_ : launch_era_;
  }

  /// Whether nothing orders an access of `other`, in that era, before what `thread` does now.
  [[nodiscard]] bool is_concurrent(const Place& place, uint32_t era, uint32_t other, uint32_t thread) const;

  std::deque<Place> places_;
  uint32_t era_ = 0, launch_era_ = 0, block_era_ = 0;
  std::array<uint32_t, 8> warpgroup_eras_{};
};

}  // namespace lanewise::ir::interpreter
